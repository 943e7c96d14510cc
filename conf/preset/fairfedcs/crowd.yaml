# Chosen on validation data. At the default, the first few clients keep every turn.
reputation_weight: 0.1
