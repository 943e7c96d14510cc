local_steps: 2
learning_rate: 0.002
memory_batch: 16
margin: 1.0
