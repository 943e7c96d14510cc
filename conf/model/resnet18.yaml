# ResNet-18 with batch norm, trained from scratch: 11 million weights.
_target_: faircfl.ResNet18
