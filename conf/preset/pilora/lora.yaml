# The best of six settings on validation data, with seed 100.
local_steps: 5
batch_size: 16
learning_rate: 0.0005
prototype_scale: 30.0
temperature: 0.03
