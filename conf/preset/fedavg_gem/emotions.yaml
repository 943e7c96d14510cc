# @package method
# For 30 rounds a task; chosen on validation data, task-incremental.
local_steps: 2
learning_rate: 0.015
memory_batch: 16
margin: 0.5
