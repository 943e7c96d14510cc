_target_: faircfl.Oort
