# FedWeIT: a shared base, and sparse weights for each task that clients borrow from each other.
_target_: continual.methods.fedweit.FedWeit
local_steps: 20  # optimiser steps each time a client is picked
batch_size: 32  # samples in a step
learning_rate: 0.003  # of the optimiser
optimizer: adam  # adam or sgd; it starts afresh each round
sparsity: 0.001  # λ1: the L1 penalty on masks and adaptive weights
drift: 100.0  # λ2: the penalty on changing an earlier task's weights
base_share: 0.7  # share of each layer's units that a client sends, those with the largest masks
adaptive_share: 0.03  # largest share of its adaptive weights that a client sends
knowledge_size: 4  # other clients' adaptive weights that a client gets for a new task
