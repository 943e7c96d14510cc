# @package method
local_steps: 50
server_steps: 100
replay_reuse: 4
matching: 60.0
align: true
