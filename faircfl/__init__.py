"""Fair continual federated learning on Flower.

The names below load on first use, so that `faircfl audit` starts without torch or Flower.
"""

import os
from importlib import import_module
from typing import Any

from faircfl.offline import QUIET

for _name, _value in QUIET.items():
    os.environ.setdefault(_name, _value)

_HOMES = {
    "run": "faircfl.runs",
    "resume": "faircfl.runs",
    "Run": "faircfl.runs",
    "sweep": "faircfl.sweeps",
    "load_model": "faircfl.model",
    "UserError": "conf.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'faircfl' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
