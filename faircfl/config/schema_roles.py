"""This module copies the columns' roles from a table's schema into the options that nobody set.

Presets depend on those options, so this is part of composing. The reader checks the file.
"""

from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig

# For each option of a reader, its key in a schema and its default.
_ROLES = {
    "label": ("label", "label"),
    "person": ("person", None),
    "text": ("text", None),
    "client": ("client", None),
    "task": ("period", None),
    "period": ("period_length", None),
    "group": ("groups", None),
}
_MAX_BYTES = 16 * 2**20


def fill_roles(data: DictConfig) -> None:
    """Set the roles in a run's `data`, if it names a schema."""
    if not isinstance(path := data.get("schema"), str):
        return
    try:
        with Path(path).expanduser().open("rb") as file:
            stated: Any = yaml.load(file.read(_MAX_BYTES), yaml.BaseLoader)
    except (OSError, yaml.YAMLError, RecursionError):
        return
    for option, (key, default) in _ROLES.items():
        value = stated.get(key) if isinstance(stated, dict) else None
        names = value if isinstance(value, list) else [value]
        # OmegaConf would look up a name with ${ in it. The reader takes such a role by itself.
        is_plain = all(name and isinstance(name, str) and "${" not in name for name in names)
        if names and is_plain and option in list(data) and data[option] == default:
            data[option] = names[0] if len(names) == 1 else names
