local_steps: 20
server_steps: 40
replay_scope: own
replay_reuse: 8
matching: 30.0
align: false
