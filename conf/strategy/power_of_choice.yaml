_target_: faircfl.PowerOfChoice
