# Federated averaging with learning without forgetting, which keeps no samples.
_target_: continual.methods.lwf.FedAvgLwf
