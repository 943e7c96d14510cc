# A folder for each site, with an entry for each task. See docs/data.md.
_target_: faircfl.Sites
