"""This package holds the benchmarks, which `python -m benchmarks` runs in a clone."""
