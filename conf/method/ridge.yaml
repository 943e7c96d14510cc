_target_: faircfl.TunedRidge
