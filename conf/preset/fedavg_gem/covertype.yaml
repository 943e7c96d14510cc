local_steps: 5
learning_rate: 0.001
memory_batch: 16
margin: 0.5
