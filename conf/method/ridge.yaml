_target_: continual.methods.ridge.TunedRidge
