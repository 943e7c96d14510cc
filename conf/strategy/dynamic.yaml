_target_: faircfl.Dynamic
