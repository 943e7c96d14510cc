# FedWeIT: a shared base, and sparse weights for each task that clients borrow from each other.
_target_: faircfl.FedWeit
