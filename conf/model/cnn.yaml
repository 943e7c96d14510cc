_target_: faircfl.Cnn
