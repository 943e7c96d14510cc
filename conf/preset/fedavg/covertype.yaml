local_steps: 5
learning_rate: 0.003
