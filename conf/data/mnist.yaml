# Handwritten digits, 28×28.
_target_: faircfl.Mnist
