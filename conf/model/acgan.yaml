# FedCIL's published AC-GAN: 4.6 M parameters on 32×32 images.
_target_: faircfl.Cnn
widths: [64, 128, 256]
hidden: 0
generator_widths: [512, 256, 128, 64]
refine: true
