# Federated averaging, with each client's own elastic weight consolidation.
_target_: continual.methods.ewc.FedAvgEwc
local_steps: 20  # optimiser steps each time a client is picked
batch_size: 32  # samples in a step
learning_rate: 0.003  # of the optimiser
optimizer: adam  # adam or sgd; it starts afresh each round
strength: 100.0  # λ: how firmly weights are held, in proportion to their Fisher information
fisher_samples: 32  # per-sample gradients taken after each round
fisher_decay: 0.9  # weight of each round's Fisher information against the next round's; 0 keeps the last
