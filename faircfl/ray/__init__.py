"""This package runs a simulation's clients on Ray."""
