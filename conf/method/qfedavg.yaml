# Federated averaging that gives more weight to clients with a high loss.
_target_: faircfl.QFedAvg
