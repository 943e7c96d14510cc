"""Continual learning without Flower: data, models and methods."""

import faircfl.compat  # noqa: F401 - the names that released programs use
