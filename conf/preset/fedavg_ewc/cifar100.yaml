local_steps: 2
learning_rate: 0.004
fisher_samples: 3
strength: 10000.0
