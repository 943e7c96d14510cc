_target_: faircfl.WorstOff
