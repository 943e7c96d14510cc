_target_: continual.methods.fedcil.FedCIL
