# ResNet-18 with batch norm, trained from scratch: 11 million weights.
_target_: continual.models.resnet.ResNet18
stem: auto  # small: 3×3, keeps the size; large: 7×7 and pooling; auto: small up to 64 pixels
