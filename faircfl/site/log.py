"""`faircfl site log` shows what a site has sent, and what it has refused or failed to do."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from client_app.site.ledger import charges_of
from client_app.site.log import FILE, Entry, read_entries
from client_app.site.policy_file import read_policy_file
from continual.data.names import printable
from continual.privacy.budget import epsilon_of
from faircfl.site.flags import SHORT_ID, add_site_folder, chosen_run, existing_site_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_site_folder(parser)
    parser.add_argument("--run", metavar="ID", help="only this run; the id's start is enough")
    parser.add_argument(
        "--full", action="store_true", help="also show each reply's checksum and its exact fields"
    )


def main(args: argparse.Namespace) -> int:
    folder = existing_site_folder(args)
    run = None
    if args.run:
        runs = {each.run for each in read_entries(folder) if isinstance(each, Entry) and each.run}
        run = chosen_run(args.run, runs)
    replies = size = problems = 0
    for entry in read_entries(folder):
        if isinstance(entry, int):
            print(f"Line {entry} of {FILE} is damaged.")
        elif run in (None, entry.run):
            print(*map(printable, _lines(entry, args.full)), sep="\n")
            replies += entry.event == "sent"
            problems += entry.event in ("refused", "failed")
            size += entry.bytes or 0
    print(f"Replies sent: {replies:,}, {size_text(size)} in all. Refused or failed: {problems:,}.")
    print(*map(printable, _spending(folder, run)), sep="\n")
    return 0


def _spending(folder: Path, run: str | None) -> Iterator[str]:
    """Yield a line for each period's privacy budget, over all runs even if one is named."""
    charges = charges_of(folder)
    periods = dict.fromkeys(each.period for each in charges if run in (None, each.run))
    if not periods:
        yield "No privacy budget has been spent. An exact run spends none, and promises nothing."
        return
    limit = read_policy_file(folder).lifetime_epsilon
    yield f"Privacy budget spent on each period's rows, of lifetime_epsilon = {limit:g}:"
    for period in periods:
        own = [each for each in charges if each.period == period]
        runs = ", ".join(dict.fromkeys(each.run[:SHORT_ID] for each in own))
        spent = epsilon_of(max(each.total for each in own))
        yield f"  {period}: ε = {spent:.2f}, charged {len(own)}× by run {runs}"


def size_text(size: int) -> str:
    """Return a number of bytes as people read it."""
    if size < 10**4:
        return f"{size} B"
    return f"{size / 1e3:.0f} kB" if size < 10**6 else f"{size / 1e6:,.1f} MB"


def _lines(entry: Entry, is_full: bool) -> list[str]:
    where = f"run {entry.run[:SHORT_ID]}" if entry.run else "no run"
    if entry.round is not None:
        where += f", round {entry.round}"
    if entry.request:
        where += f", {entry.request}"
    event = entry.event if entry.bytes is None else f"{entry.event} {size_text(entry.bytes)}"
    lines = [f"{entry.time.astimezone():%Y-%m-%d %H:%M:%S}  {where}: {event}: {entry.text}"]
    if is_full and entry.sha256:
        lines += [f"    sha256 {entry.sha256}", f"    {entry.fields}"]
    return lines
