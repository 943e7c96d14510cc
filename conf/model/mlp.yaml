_target_: faircfl.Mlp
