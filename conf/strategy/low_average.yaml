_target_: faircfl.LowAverage
