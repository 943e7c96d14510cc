generators: averaged
local_steps: 100
batch_size: 64
replay_scope: own
replay_reuse: 8
matching: 30.0
