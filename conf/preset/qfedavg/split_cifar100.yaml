# The best on validation data, of the rates at which no client diverges.
learning_rate: 0.5
