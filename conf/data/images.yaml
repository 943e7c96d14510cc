# Your own images. See docs/data.md.
_target_: faircfl.Images
