_target_: faircfl.FedCIL
