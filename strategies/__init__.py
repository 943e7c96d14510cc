"""The Flower strategy and the client selectors."""
