"""`faircfl withdraw` takes one site's part out of a run's model."""

import argparse
from pathlib import Path

from continual.data.names import listed
from faircfl.commands.code_flag import add_code_flag
from fairness.wording import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a run that is not running")
    parser.add_argument("site", metavar="SITE", help="the name of the site or client")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="as for resume")
    parser.add_argument(
        "--also", action="append", default=[], metavar="SITE", help="another that leaves with it"
    )
    parser.add_argument(
        "--purge", action="store_true", help="also remove the older files that hold its part"
    )
    add_code_flag(parser)


def main(args: argparse.Namespace) -> int:
    # These load torch and Flower, which `--help` should not wait for.
    from faircfl.running.withdrawal import withdraw
    from server_app.resuming import withdraw_command

    done = withdraw(
        args.folder, args.site, args.overrides, also=args.also, purge=args.purge, code=args.code
    )
    folder = args.folder.expanduser().resolve()
    lines = [f"{site} is withdrawn." for site in args.also]
    lines += [f"{args.site} is withdrawn. The newest model, number {done.model}, is without it."]
    if done.resume:
        lines.append(f"It has no scores or probabilities until the run goes on: {done.resume}")
    if done.remnants:
        lines.append("Removed:" if done.purged else "These files still hold its part:")
    for kind, paths in done.remnants.items():
        lines.append(f"  {kind}: {listed((path.relative_to(folder) for path in paths), 4)}")
    if done.remnants and not done.purged:
        command = withdraw_command(str(args.folder), args.site, *args.also)
        lines.append(f"To remove them for good: {command} --purge")
    if done.exports:
        lines.append(
            "These exports still hold its part. Export again in their place, or delete them:"
        )
        lines += [f"  {path}" for path in done.exports]
    lines.append(
        "What stays: its name, counts and notes in the logs and reports, its share in the columns' "
        "means and spreads, and any model or export that was copied or moved before now."
    )
    print(*map(printable, lines), sep="\n")
    return 0
