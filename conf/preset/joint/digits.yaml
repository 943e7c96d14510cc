epochs: 30
batch_size: 32
