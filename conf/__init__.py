"""This folder holds the YAML files from which Hydra composes a run's configuration."""
