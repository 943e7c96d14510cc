_target_: faircfl.Joint
