# Handwritten digits and letters, 28×28.
_target_: continual.data.emnist.Emnist
path: null  # a folder of IDX files, or one of them; null downloads through torchvision
split: balanced  # balanced, bymerge, byclass, letters, digits or mnist
size: null  # resize to size × size; null keeps 28
