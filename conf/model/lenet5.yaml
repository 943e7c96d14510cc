# LeNet-5, for images of at least 12×12.
_target_: faircfl.LeNet5
