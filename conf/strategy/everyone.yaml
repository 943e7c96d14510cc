_target_: faircfl.Everyone
