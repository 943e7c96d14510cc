# Ridge regression on fixed features, which the server solves from the clients' sums.
_target_: faircfl.TunedRidge
