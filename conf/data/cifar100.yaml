# Colour images, 32×32.
_target_: faircfl.Cifar100
