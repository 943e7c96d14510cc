"""This package holds what every method runs on: devices, seeds, optimisers and storage."""
