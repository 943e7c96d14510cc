# Handwritten digits and letters, 28×28.
_target_: faircfl.Emnist
