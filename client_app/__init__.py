"""The Flower ClientApp: its messages, its task clock and its durable state."""

import faircfl.compat  # noqa: F401 - the names that released programs use
