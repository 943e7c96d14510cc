local_steps: 2
learning_rate: 0.015
memory_batch: 16
margin: 0.5
