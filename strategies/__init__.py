"""This package is the Flower strategy, which plays the rounds, and its selectors."""
