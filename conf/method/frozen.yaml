_target_: continual.methods.frozen.Frozen
