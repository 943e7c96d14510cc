"""Checks before a run starts or resumes."""

import json
from collections.abc import Sequence
from pathlib import Path

from conf import plugins
from conf.compose import PLUGIN_GROUPS, amend, validate
from conf.schema import Config
from continual.devices import choose_device
from server_app.stored_run import STATUS_FILE, StoredRun


def check_plugins(config: Config) -> None:
    choose_device(config.device)
    for group in PLUGIN_GROUPS:
        plugins.build(group, getattr(config, group))


def stored_config(folder: Path, overrides: Sequence[str] = ()) -> Config:
    """The folder may have moved since the run began."""
    folder = folder.expanduser().resolve()
    return amend(
        validate(StoredRun.open(folder, with_status=False).config | {"output": str(folder)}),
        overrides,
    )


def is_finished(folder: Path) -> bool:
    try:
        return bool(json.loads((folder / STATUS_FILE).read_bytes())["state"] == "finished")
    except (OSError, ValueError, KeyError):
        return False
