_target_: continual.models.vgg.Vgg
