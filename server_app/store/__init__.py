"""This package writes a run's folder, and reads the folders of every released format."""
