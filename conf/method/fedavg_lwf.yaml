# Federated averaging with learning without forgetting, which keeps no samples.
_target_: faircfl.FedAvgLwf
