"""This package deals a data set out to clients as streams of tasks."""
