# Federated averaging, with each client held near the weights that it received.
_target_: faircfl.FedProx
