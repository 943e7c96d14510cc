"""This package turns images and text into the numbers that a model takes."""
