"""Hydra's YAML. Released programs import Python modules from here, which faircfl.compat serves."""

import faircfl  # noqa: F401
