# Your own images. See docs/data.md.
_target_: continual.data.images.Images
path: null  # a folder of class folders, or of train and test folders that hold them
size: null  # resize to size × size; null is 32, or 224 with an encoder
grey: false  # one channel instead of three
encoder: null  # hub name or folder of a frozen model whose embeddings replace the images
