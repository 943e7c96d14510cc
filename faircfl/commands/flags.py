"""This module holds the flags that `faircfl audit` and `faircfl report` share."""

import argparse
from dataclasses import fields
from typing import Any

from faircfl.config.search import add_to_sys_path, folders_of_modules
from faircfl.core.errors import UserError
from fairness import Metric, Thresholds
from fairness.figures import load_metrics
from fairness.thresholds import SIMILARITIES

_MEANINGS = {
    "pair_threshold": "a pair of clients is fair if its DAF or DFF value is below this",
    "round_threshold": "a round is fair if at least this share of its pairs is fair",
    "min_similarity": "judge only pairs at least this similar",
    "trend_window": "rounds in each half of the trend feature",
}


def add_threshold_flags(parser: argparse.ArgumentParser) -> None:
    """Add one flag for each field of `Thresholds`."""
    group = parser.add_argument_group("thresholds")
    for name, meaning in _MEANINGS.items():
        default = getattr(Thresholds(), name)
        group.add_argument(
            "--" + name.replace("_", "-"),
            type=type(default),
            metavar="N" if isinstance(default, int) else "X",
            help=f"{meaning} (default: the run's own, or {default:g})",
        )
    group.add_argument(
        "--similarity",
        choices=SIMILARITIES,
        help="with data, clients are similar only as far as their test samples' labels are too "
        f"(default: the run's own, or {Thresholds().similarity})",
    )


def threshold_changes(args: argparse.Namespace) -> dict[str, Any]:
    """Return the values of the threshold flags that were given, by the name of their field.

    Raises:
        UserError: if a value is out of its range.
    """
    given = {each.name: getattr(args, each.name) for each in fields(Thresholds)}
    changes = {name: value for name, value in given.items() if value is not None}
    try:
        Thresholds(**changes)
    except ValueError as error:
        raise UserError(str(error)) from None
    return changes


def add_metric_flags(parser: argparse.ArgumentParser) -> None:
    """Add `--metric` and `--positive`."""
    group = parser.add_argument_group("metrics")
    group.add_argument(
        "--metric",
        action="append",
        default=[],
        metavar="MODULE.FUNCTION",
        help="also compute a metric of your own; may be given several times",
    )
    group.add_argument(
        "--positive",
        metavar="LABEL",
        help="the one of two labels that sensitivity and precision are about "
        "(default: yes, true or 1, or else the rarer)",
    )


def chosen_metrics(args: argparse.Namespace) -> list[Metric]:
    """Import the metrics that `--metric` names."""
    add_to_sys_path(folders_of_modules(args.metric))
    return load_metrics(args.metric)
