# @package method
local_steps: 400
server_steps: 100
batch_size: 32
learning_rate: 1.0e-4
initial_deviation: 0.02
noise: 126
replay_weight: 0.5
replay_scope: own
replay_reuse: 8
c1: 1.0
c2: 1.0
c3: 1.0
label_scale: 1.0
fake_class_weight: 1.0
matching: 0.0
align: false
