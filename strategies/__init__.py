"""The Flower strategy and the client selectors."""

import faircfl.compat  # noqa: F401 - the names that released programs use
