"""`faircfl site check` tests a site's data, and rehearses a run to show what would be sent."""

import argparse
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from client_app.app import remote_app
from client_app.hosted import site_client
from client_app.protocol.requests import SiteTask
from client_app.site import policy_file, split_key
from client_app.site.approval import approved_task
from client_app.site.log import Entry, read_entries
from client_app.site.settings import Site
from continual.data.names import printable
from continual.data.scenario.parts import SPLITS, period_of
from continual.data.schema.file import schema_text
from continual.data.sites.streams import SiteStreams
from continual.runtime.storage import Writer
from faircfl.config.compose import compose
from faircfl.config.plan import RunPlan
from faircfl.core.errors import UserError
from faircfl.site.flags import add_site_folder, existing_site_folder
from faircfl.site.log import size_text
from server_app.flower_internals import LocalGrid
from server_app.opening import OpenedRun, begin
from server_app.session import session

NAME, NODE_ID = "this site", 2
# One short period shows each kind of reply.
_REHEARSAL = (
    "data=sites", "scenario.clients=1", "scenario.clients_per_round=1", "scenario.tasks=1",
    "scenario.rounds_per_task=1", "faults.join_timeout=0", "faults.retries=0",
)  # fmt: skip


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_site_folder(parser)
    parser.add_argument("data", type=Path, metavar="DATA", help="the folder of its periods")
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="KEY=VALUE",
        help="the federation's settings, if you know them (default: experiment=recommended)",
    )


def main(args: argparse.Namespace) -> int:
    folder, data = existing_site_folder(args), args.data.expanduser().resolve()
    site = Site.of(_node_config(data, folder))
    # What the rehearsal makes of the data stays as private as the site's own folder.
    with tempfile.TemporaryDirectory(prefix=".check-", dir=folder) as name:
        run = begin(_plan(site, Path(name), args.overrides), simulated=False)
        task = approved_task(run.task, site)
        _check_files(task, site)
        sent = _rehearse(run, _copy_of(site, Path(name, "site")))
    privacy = f"with noise for ε = {task.epsilon:g}" if task.epsilon else "exact"
    print(f"\nUnder method={run.config.method['name']}, {privacy}, its first period would send:")
    for entry in sent:
        print(printable(f"  {entry.request}, {size_text(entry.bytes or 0)}: {entry.text}"))
    print("Nothing was sent, and no budget was spent. The site is ready to join.")
    return 0


def _node_config(data: Path, folder: Path) -> dict[str, str]:
    return {"name": NAME, "data-path": str(data), "state-dir": str(folder)}


def _copy_of(site: Site, folder: Path) -> Site:
    """Return a site with the same rules and data, whose log and ledger are thrown away."""
    folder.mkdir()
    schemas = [str(site.folder / Path(name).expanduser()) for name in site.policy.schemas]
    policy = site.policy.model_copy(update={"schemas": schemas})
    policy_file.write_policy_file(folder, policy)
    if (site.folder / split_key.FILE).exists():
        shutil.copy(site.folder / split_key.FILE, folder)
    return Site.of(_node_config(site.data, folder))


def _plan(site: Site, scratch: Path, overrides: Sequence[str]) -> RunPlan:
    names_method = any(each.startswith(("method=", "experiment=")) for each in overrides)
    schema = scratch / policy_file.SCHEMA_FILE
    schema.write_text(schema_text(site.approved_schemas()[-1]), "utf-8")
    own = [f"data.schema={schema}", f"output={scratch / 'run'}"]
    lines = [*([] if names_method else ["experiment=recommended"]), *overrides, *_REHEARSAL, *own]
    return compose(list({line.partition("=")[0]: line for line in lines}.values()))


def _check_files(task: SiteTask, site: Site) -> None:
    """Print a line for each period, and raise a `UserError` if any cannot be used."""
    clients = site_client(task, site, run="check")
    if isinstance(streams := clients.unguarded, SiteStreams):
        _refuse_unreadable_files(streams)
    print(f"Every file in {site.data} fits the schema.")
    for period in clients.tasks(NAME):
        rows = {split: sum(part.count(split) for part in period) for split in SPLITS}
        print(
            printable(
                f"  {period_of(period)}: {rows['train']:,} rows for training, "
                f"{rows['validation']:,} for validation and {rows['test']:,} for testing"
            )
        )
    if not task.accept_duplicates:
        clients.refuse_duplicates({NAME: clients.review(NAME)})


def _refuse_unreadable_files(streams: SiteStreams) -> None:
    """Name every file that cannot be read, and not just the first."""
    folder, problems = streams.sites[NAME], dict[str, None]()
    if not (paths := folder.paths()):
        raise UserError(f"{folder.path} holds no period yet. Put a file for each there")
    for place in range(len(paths)):
        try:
            folder.load(paths, place)
        except UserError as error:
            problems[str(error)] = None
    if problems:
        raise UserError("\n".join(problems))


def _rehearse(run: OpenedRun, site: Site) -> list[Entry]:
    """Play a run with this one site, all in this process, and return the replies that it sent."""
    grid = LocalGrid({NODE_ID: remote_app({})}, _node_config(site.data, site.folder))
    failure = None
    try:
        with session(run, Writer(), resume="", quiet=True) as current:
            current.run(grid)
    except UserError as error:
        failure = str(error).partition("\n")[0]
    entries = [each for each in read_entries(site.folder) if isinstance(each, Entry)]
    if failure:
        details = (each.text for each in entries if each.event in ("failed", "refused"))
        raise UserError(f"a run would fail at this site: {next(details, failure)}")
    return [each for each in entries if each.event == "sent"]
