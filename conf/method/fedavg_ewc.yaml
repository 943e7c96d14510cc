# Federated averaging, with each client's own elastic weight consolidation.
_target_: faircfl.FedAvgEwc
