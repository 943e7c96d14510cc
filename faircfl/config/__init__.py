"""The typed configuration of a run, composed from the YAML in conf/ and from overrides."""
