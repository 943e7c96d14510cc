# Federated averaging that distils the earlier model on samples which the server inverts from it.
_target_: faircfl.Target
