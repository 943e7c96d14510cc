# Federated averaging: plain fine-tuning on the current task, with nothing against forgetting.
_target_: faircfl.FedAvg
