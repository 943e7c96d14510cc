_target_: faircfl.LowAccuracy
