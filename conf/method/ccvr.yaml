# Federated averaging whose server retrains the head on Gaussians of each class's features.
_target_: faircfl.Ccvr
