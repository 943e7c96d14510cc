# Colour images, 32×32.
_target_: continual.data.cifar100.Cifar100
path: null  # the binary version, packed or not, or an .npz file; null downloads it
encoder: null  # hub name or folder of a frozen model whose embeddings replace the images
