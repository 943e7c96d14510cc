"""Checks before a run starts or resumes."""

import json
from collections.abc import Sequence
from pathlib import Path

from conf import plugins
from conf.compose import PLUGIN_GROUPS, amend, validate
from conf.errors import UserError
from conf.schema import Config
from conf.validation import unknown
from continual.devices import choose_device
from fairness.figures import BUILT_IN, load_metrics
from server_app.stored_run import STATUS_FILE, StoredRun


def check_plugins(config: Config) -> None:
    choose_device(config.device)
    for group in PLUGIN_GROUPS:
        plugins.build(group, getattr(config, group))
    metrics = [*BUILT_IN, *(metric.name for metric in load_metrics(config.metrics))]
    # A selector need not be a subclass of ours.
    for name in getattr(plugins.build("strategy", config.strategy), "watched_metrics", ()):
        if name not in metrics:
            raise unknown("metric", name, [*metrics, "daf", "dff", "lower"])
        if name == "equalised_odds_gap" and not config.has_groups:
            raise UserError(f"{name} needs data.group, the column that holds the groups")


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
