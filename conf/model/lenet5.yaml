# LeNet-5, for images of at least 12×12.
_target_: continual.models.lenet.LeNet5
channels: [6, 16]  # of the two 5×5 convolutions
widths: [120, 84]  # of the two dense layers
