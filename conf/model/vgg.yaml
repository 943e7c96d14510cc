# A VGG-style convolutional network, for images.
_target_: faircfl.Vgg
