_target_: faircfl.FairFedCs
