# @package method
local_steps: 100
batch_size: 64
replay_scope: own
