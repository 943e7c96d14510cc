"""This package is the lowest layer. It holds what all others need, and imports none of them."""
