_target_: continual.models.cnn.Cnn
