"""Continual learning without Flower: data, models and methods."""
