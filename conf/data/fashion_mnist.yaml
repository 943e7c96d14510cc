# Ten kinds of clothing, 28×28.
_target_: continual.data.mnist.FashionMnist
path: null  # a folder of IDX files, or one of them; null downloads through torchvision
size: null  # resize to size × size; null keeps 28
