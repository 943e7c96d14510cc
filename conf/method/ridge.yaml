_target_: continual.methods.ridge.Ridge
