# Your own table. See docs/data.md.
_target_: faircfl.Table
