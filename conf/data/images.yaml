# Your own images. See docs/data.md.
_target_: continual.data.images.Images
