"""This package holds the Flower ServerApp, and the run folder that it writes."""
