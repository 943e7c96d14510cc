_target_: faircfl.Auto
