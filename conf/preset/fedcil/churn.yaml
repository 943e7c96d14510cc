# @package method
local_steps: 10
server_steps: 30
replay_scope: own
