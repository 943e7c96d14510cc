_target_: faircfl.Random
