"""This package holds the network architectures that methods train."""
