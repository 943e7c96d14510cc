_target_: continual.methods.majority.Majority
