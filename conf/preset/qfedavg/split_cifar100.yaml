# Chosen on validation data.
learning_rate: 1.0
