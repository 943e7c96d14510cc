local_steps: 2
learning_rate: 0.04
memory_batch: 16
margin: 0.5
