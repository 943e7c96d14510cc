_target_: continual.models.cnn.Cnn
widths: [16]  # channels of the convolutions, each of which halves the image
hidden: 128  # units of a dense layer before the heads; 0 for none
generator_widths: [32]  # channels before each doubling of the image
refine: false  # the generator's last layer keeps the size instead of doubling it
