_target_: continual.methods.fedcil.FedCIL
_defaults_: continual.methods.fedcil.FedCIL  # they also hold for a subclass that replaces the target
