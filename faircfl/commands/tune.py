"""`faircfl tune` chooses options on validation data, and runs the winners on test data."""

import argparse

from faircfl.commands.run import add_config_arguments, overrides_of
from faircfl.sweeps.tuning import DEFAULT_METRIC, DEFAULT_TUNING_SEEDS, tune


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=A,B", help="a sweep, as for `faircfl run -m`"
    )
    parser.add_argument("--metric", default=DEFAULT_METRIC, help="what wins (default: %(default)s)")
    parser.add_argument(
        "--tuning-seeds",
        type=seeds,
        default=",".join(map(str, DEFAULT_TUNING_SEEDS)),
        metavar="A,B",
        help="the candidates' seeds (default: %(default)s); seed= names the winners'",
    )
    add_config_arguments(parser)


def seeds(text: str) -> list[int]:
    """Read a list such as `100,101`. argparse shows this function's name if that fails."""
    return [int(seed) for seed in text.split(",")]


def main(args: argparse.Namespace) -> int:
    tuning = tune(overrides_of(args), metric=args.metric, tuning_seeds=args.tuning_seeds)
    return 1 if tuning.test.failures else 0
