# LeNet-5, for images of at least 12×12.
_target_: continual.models.lenet.LeNet5
