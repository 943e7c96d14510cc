# Handwritten digits, 28×28.
_target_: continual.data.mnist.Mnist
