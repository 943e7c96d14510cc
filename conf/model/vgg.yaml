_target_: faircfl.Vgg
