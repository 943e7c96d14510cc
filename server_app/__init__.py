"""The Flower ServerApp, and the run folder that it writes."""
