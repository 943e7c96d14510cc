# Federated averaging with gradient episodic memory. Clients keep raw samples of earlier tasks.
_target_: faircfl.FedAvgGem
