_target_: continual.models.mlp.Mlp
width: 128  # of every hidden layer, the generator's too
depth: 2  # hidden layers of the classifier
