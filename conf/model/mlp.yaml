_target_: continual.models.mlp.Mlp
