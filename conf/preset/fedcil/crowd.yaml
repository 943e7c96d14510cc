local_steps: 10
server_steps: 40
replay_reuse: 8
matching: 30.0
averaging: ${faircfl.when:${.federate},0.6,0.0}  # the server keeps the average
