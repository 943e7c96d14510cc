# A small convolutional network, for images.
_target_: faircfl.Cnn
