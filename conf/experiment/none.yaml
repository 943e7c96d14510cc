# No experiment: the defaults.
