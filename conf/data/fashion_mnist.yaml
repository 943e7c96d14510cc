# Ten kinds of clothing, 28×28.
_target_: faircfl.FashionMnist
