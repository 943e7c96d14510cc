_target_: faircfl.Learnt
