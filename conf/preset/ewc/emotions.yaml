local_steps: 2
learning_rate: 0.04
fisher_samples: 3
strength: 100.0
