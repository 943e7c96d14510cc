# Colour images, 32×32.
_target_: continual.data.cifar100.Cifar100
