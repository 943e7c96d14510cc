local_steps: 5
learning_rate: 0.01
fisher_samples: 3
strength: 100.0
