# Federated averaging with experience replay. Clients keep raw samples of earlier tasks.
_target_: faircfl.FedAvgEr
