# A fully connected network.
_target_: faircfl.Mlp
