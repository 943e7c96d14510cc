local_steps: 2
learning_rate: 0.002
