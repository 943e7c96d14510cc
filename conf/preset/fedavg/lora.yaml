# PILoRA's budget, and the best of six learning rates on validation data, with seed 100.
local_steps: 5
batch_size: 16
learning_rate: 0.003
