# Your own arrays. See docs/data.md.
_target_: continual.data.npz.Npz
path: null  # an .npz file with x and y, or a folder with just one
size: null  # resize images to size × size; null keeps their size
encoder: null  # hub name or folder of a frozen model whose embeddings replace the images
