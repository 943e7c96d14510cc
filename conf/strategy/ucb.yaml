_target_: faircfl.Ucb
