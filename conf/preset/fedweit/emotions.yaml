local_steps: 2
learning_rate: 0.015
sparsity: 0.00001
