"""`faircfl run`."""

import argparse
from pathlib import Path

from pydantic_core import to_json

from faircfl.config.compose import compose
from faircfl.config.overrides import config_dir_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over KEY=A,B,...")
    add_config_arguments(parser)
    parser.add_argument("--show", action="store_true", help="print the configuration and stop")


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config-dir", type=Path, help="a folder of your own configuration groups")
    parser.add_argument("--config-name", help="your primary config in it (default: config.yaml)")


def overrides_of(args: argparse.Namespace) -> list[str]:
    return [*config_dir_overrides(args.config_dir, args.config_name), *args.overrides]


def main(args: argparse.Namespace) -> int:
    overrides = overrides_of(args)
    if args.show:
        plan = compose(overrides)
        shown = plan.config.model_dump() | {"notices": plan.notices, "to_fit": plan.to_fit}
        print(to_json(shown, indent=2).decode())
        return 0
    if args.multirun:
        from faircfl.sweeps.sweep import sweep

        return 1 if sweep(overrides).failures else 0
    plan = compose(overrides)
    from faircfl.running.runs import start  # after the checks, since Flower takes seconds to load

    start(plan, quiet=False)
    return 0
