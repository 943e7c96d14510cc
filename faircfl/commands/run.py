"""`faircfl run` trains one federation or a sweep of them, or shows a run's configuration."""

import argparse
from pathlib import Path

from pydantic_core import to_json

from faircfl.config.compose import compose
from faircfl.config.overrides import config_dir_overrides

EXAMPLES = """\
examples:
  The default run, on digits that need no download:
    faircfl run

  The most accurate method, on your own table, with a client for each site:
    faircfl run experiment=recommended data=table data.path=visits.csv \\
        data.label=diagnosis data.client=site

  Another method and selector, with an option and a run folder:
    faircfl run method=fedavg method.local_steps=10 strategy=debt output=runs/one

  A sweep of two selectors on three seeds, which ends with a report:
    faircfl run -m strategy=random,dynamic seed=0,1,2 output=runs/selectors

  Every key with its value, without running anything:
    faircfl run --show method=ridge
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EXAMPLES
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over KEY=A,B,...")
    add_config_arguments(parser)
    parser.add_argument("--show", action="store_true", help="print the configuration and stop")


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags for the user's own config folder, which `faircfl tune` has too."""
    parser.add_argument("--config-dir", type=Path, help="a folder of your own configuration groups")
    parser.add_argument("--config-name", help="your primary config in it (default: config.yaml)")


def overrides_of(args: argparse.Namespace) -> list[str]:
    """Return the overrides that the config flags stand for, followed by the user's."""
    return [*config_dir_overrides(args.config_dir, args.config_name), *args.overrides]


def main(args: argparse.Namespace) -> int:
    # Torch and Flower take seconds to load, so they are imported only where they are needed.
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
    from faircfl.running.runs import start

    start(plan, quiet=False)
    return 0
