# Chosen on validation data.
learning_rate: 0.00003
