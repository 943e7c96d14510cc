generators: averaged
local_steps: 15
server_steps: 10
replay_scope: own
replay_reuse: 8
matching: 100.0
