# Federated averaging: plain fine-tuning on the current task, with nothing against forgetting.
_target_: continual.methods.fedavg.FedAvg
local_steps: 20  # optimiser steps each time a client is picked
batch_size: 32  # samples in a step
learning_rate: 0.003  # of the optimiser
optimizer: adam  # adam or sgd; it starts afresh each round
