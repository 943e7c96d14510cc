"""The flags for metrics that `faircfl audit` and `faircfl report` share."""

import argparse


def add_metric_flags(parser: argparse.ArgumentParser) -> None:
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
