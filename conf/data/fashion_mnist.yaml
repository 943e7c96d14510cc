# Ten kinds of clothing, 28×28.
_target_: continual.data.mnist.FashionMnist
