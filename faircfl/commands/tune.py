"""`faircfl tune`."""

import argparse
from pathlib import Path

from faircfl.config.overrides import config_dir_overrides
from faircfl.tuning import METRIC, TUNING_SEEDS, tune


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=A,B", help="a sweep, as for `faircfl run -m`"
    )
    parser.add_argument("--metric", default=METRIC, help="what wins (default: %(default)s)")
    parser.add_argument(
        "--tuning-seeds",
        type=seeds,
        default=",".join(map(str, TUNING_SEEDS)),
        metavar="A,B",
        help="the candidates' seeds (default: %(default)s); seed= names the winners'",
    )
    parser.add_argument("--config-dir", type=Path, help="a folder of your own configuration groups")
    parser.add_argument("--config-name", help="your primary config in it (default: config.yaml)")


def seeds(text: str) -> list[int]:
    return [int(seed) for seed in text.split(",")]


def main(args: argparse.Namespace) -> int:
    overrides = [*config_dir_overrides(args.config_dir, args.config_name), *args.overrides]
    tuning = tune(overrides, metric=args.metric, tuning_seeds=args.tuning_seeds)
    return 1 if tuning.test.failures else 0
