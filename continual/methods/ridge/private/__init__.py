"""This package holds the ridge method as it runs under privacy, from the clients' noisy sums."""
