"""The Flower ServerApp, and the run folder that it writes."""

import faircfl.compat  # noqa: F401 - the names that released programs use
