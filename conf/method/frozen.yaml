_target_: faircfl.Frozen
