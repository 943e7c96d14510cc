"""This package composes a run's typed configuration from the YAML in conf/ and from overrides.

`schema` declares the keys. `compose` is the way in, and takes these steps:

1. `overrides` and `primary` read the command line and the user's own config file.
2. `choices` lets Hydra merge the YAML files of the chosen groups and their presets.
3. `values` puts the classes' defaults under those, and the overrides of single keys on top.
4. `unset` notes the scenario's keys that are left to follow the data.
5. `schema` and `limits` validate the result.

`plugins` then builds the method, selector, model and data set that a configuration names, and
`digests` tells one version of their code from another. `named_code` lists them without importing.
"""
