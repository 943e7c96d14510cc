"""This package takes sites out of a run, for its administrator or at their own request."""
