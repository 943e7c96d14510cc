"""This package plans and launches many runs at once, for sweeps and for tuning."""
