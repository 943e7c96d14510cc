# Federated averaging with gradient episodic memory. Clients keep raw samples of earlier tasks.
_target_: continual.methods.gem.FedAvgGem
local_steps: 20  # optimiser steps each time a client is picked
batch_size: 32  # samples in a step
learning_rate: 0.003  # of the optimiser
optimizer: adam  # adam or sgd; it starts afresh each round
memory_size: 100  # raw samples that a client keeps of each task
memory_batch: 100  # of which this many give a task's constraint in a step
margin: 0.5  # least multiplier of each constraint when a gradient is projected; 0 is the plain projection
