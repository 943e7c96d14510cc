"""This package holds the data, models and methods of continual learning. It knows no Flower."""
