# Elastic weight consolidation on each client alone. No weights are exchanged.
_target_: faircfl.Ewc
