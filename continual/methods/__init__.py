"""This package holds the learning methods, each of which is a server half and a client half."""
