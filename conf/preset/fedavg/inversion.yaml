# Tuned on validation data, at the same local steps as TARGET.
local_steps: 16
learning_rate: 0.001
