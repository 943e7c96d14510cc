_target_: continual.models.auto.Auto
