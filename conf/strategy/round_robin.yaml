_target_: faircfl.RoundRobin
