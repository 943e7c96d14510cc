"""Using a finished run's model: predicting, evaluating and exporting."""
