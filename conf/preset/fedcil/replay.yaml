local_steps: 10
server_steps: 40
replay_reuse: 8
matching: 30.0
align: false
averaging: 0.6
