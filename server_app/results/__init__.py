"""This package turns a stored run into figures, warnings and the closing table."""
