local_steps: 10
server_steps: 30
replay_scope: own
replay_reuse: 8
matching: 30.0
align: false
