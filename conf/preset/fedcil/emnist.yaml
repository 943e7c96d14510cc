# @package method
local_steps: 50
server_steps: 100
