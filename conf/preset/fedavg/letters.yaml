local_steps: 100
batch_size: 64
