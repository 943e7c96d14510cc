_target_: continual.models.vgg.Vgg
widths: [24, 48, 96]  # channels of the convolutions, each of which is followed by pooling
hidden: 256  # units of the dense layer before the heads
