"""`faircfl status` tells a person or a monitor where a run stands."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.table import Table

from faircfl.running.health import LAST_FAILURES, RunHealth, iso_time
from fairness.wording import printable
from server_app.store.records import SiteStatus


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 all is well, 1 something needs attention, 2 the run is stopped."
    parser.add_argument("folder", type=Path, metavar="DIR", help="a run's folder")
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def main(args: argparse.Namespace) -> int:
    health = RunHealth.of(args.folder.expanduser())
    if args.json:
        print(json.dumps(health.as_json()))
        return health.exit_status
    console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
    console.print(printable(_headline(health)))
    if health.status.sites:
        console.print(_site_table(health), soft_wrap=False)
    for line in _details(health):
        console.print(printable(line))
    return health.exit_status


def _headline(health: RunHealth) -> str:
    status = health.status
    planned = f" of {status.rounds}" if status.rounds > status.round else ""
    model = f" The newest model is number {status.model}." if status.model else ""
    since = f" Last written at {iso_time(status.updated)}." if status.updated else ""
    return f"{health.folder}: {health.state}, after round {status.round}{planned}.{model}{since}"


def _site_table(health: RunHealth) -> Table:
    table = Table(box=None, pad_edge=False)
    titles = ["site", "task", "last contact", "state"]
    if any(site.value is not None for site in health.status.sites.values()):
        titles.append("value to others")
    for title in titles:
        table.add_column(title, overflow="fold")
    for name, site in health.status.sites.items():
        task = f"{site.task} ({site.period})" if site.period else str(site.task or "none")
        contact = iso_time(site.last_contact) or "never"
        value = [] if site.value is None else [f"{site.value:+z.2%}"]
        table.add_row(printable(name), printable(task), contact, _state(site), *value)
    return table


def _state(site: SiteStatus) -> str:
    if site.withdrawn:
        return "withdrawn"
    if site.problem:
        return "failing"
    if site.harm:
        return "flagged"
    return "absent" if site.absent else "well"


def _details(health: RunHealth) -> Iterator[str]:
    """Yield the lines below the table: its key, the warnings, and then the last failures."""
    if any(site.value is not None for site in health.status.sites.values()):
        yield "A site's value is the share by which its data lowers the other sites' error."
    yield from (f"Warning: {warning}" for warning in health.warnings)
    if failures := health.failures:
        latest = f", of which the last {LAST_FAILURES}" if len(failures) > LAST_FAILURES else ""
        yield f"Failures in all rounds: {len(failures):,}{latest}:"
    for each in failures[-LAST_FAILURES:]:
        round_, client, stage, cause = map(each.get, ("round", "client", "stage", "cause"))
        yield f"  round {round_}: {client} ({stage}): {cause}"
