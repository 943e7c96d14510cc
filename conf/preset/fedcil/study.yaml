# @package method
local_steps: 20
server_steps: 40
replay_scope: own
