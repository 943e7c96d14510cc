# Tuned on validation data, at the same local steps as FedAvg.
local_steps: 16
learning_rate: 0.002
inversion_steps: 100
label_weight: 20.0
boundary: 0.0
