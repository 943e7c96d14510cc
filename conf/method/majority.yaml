_target_: faircfl.Majority
