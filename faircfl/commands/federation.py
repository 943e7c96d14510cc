"""`faircfl federation` runs a SuperLink, its proxy and a SuperNode for each site, until Ctrl-C."""

import argparse
import json
import shlex
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from client_app.site.policy_file import FileOptions, PolicyFile
from continual.data.export import write_sites
from continual.data.files import entries, existing_path
from continual.data.readers.table import Table
from continual.runtime.storage import write_atomically
from faircfl.commands.schema import drafted_text, tables_at
from faircfl.config import plugins
from faircfl.config.compose import compose
from faircfl.config.schema import Scenario
from faircfl.core.errors import UserError
from faircfl.core.private import FILE_MODE, make_own_part_private
from faircfl.federation.local import (
    AS_SIMULATED,
    CONNECTION,
    NODES_FOLDER,
    SERVER_FOLDER,
    LocalFederation,
    require_room_for_federation,
)
from faircfl.outputs.places import output_path
from faircfl.outputs.replacing import replacing_folder
from server_app.opening import fitted
from server_app.table_rules import SCHEMA_FILE

LOCK_FILE = ".lock"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="for keys, logs and state")
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="KEY=VALUE",
        help="the images to deal out to DIR/sites, or with --sites how to read its tables; "
        "privacy.exact=true lets the sites send exact sums",
    )
    parser.add_argument("--sites", type=Path, help="a folder of your own site folders instead")


def main(args: argparse.Namespace) -> int:
    folder = output_path(args.folder)
    require_room_for_federation(folder)
    sites = (args.sites or folder / "sites").expanduser().resolve()
    privacy = [each for each in args.overrides if each.startswith("privacy.")]
    is_exact = compose(privacy).config.privacy.exact
    overrides = [each for each in args.overrides if each not in privacy]
    if not args.sites and not sites.exists():
        _, streams = fitted(compose(overrides))
        with replacing_folder(sites) as draft:  # or a later start would take some sites for all
            write_sites(streams, draft)
        overrides = []
    options = _reader_options(sites, overrides)
    names = _site_names(sites)
    schema = _schema_of(folder, sites, options)
    settings = [*overrides, *([] if options.schema else [f"data.schema={schema}"]), *privacy]
    own = (SERVER_FOLDER, NODES_FOLDER, SCHEMA_FILE, LOCK_FILE)
    make_own_part_private(folder, lambda entry: entry.name in own)
    try:
        with FileLock(folder / LOCK_FILE, timeout=0, mode=FILE_MODE):
            federation = LocalFederation(folder, sites)
            for name in names:
                federation.approve(name, schema, _policy(options, is_exact))
            _serve(federation, names, settings)
    except Timeout:
        raise UserError(f"a federation is already running in {folder}") from None
    again = ["faircfl", "federation", str(folder)]
    if args.sites:
        again += ["--sites", str(sites), *overrides]
    again += privacy
    print(f"Stopped. To start it again: {shlex.join(again)}")
    return 0


def _site_names(sites: Path) -> list[str]:
    if not sites.is_dir():
        raise UserError(f"{sites} is not a folder; --sites takes one with a folder for each site")
    names = [entry.name for entry in entries(sites) if entry.is_dir()]
    if not names:
        raise UserError(f"{sites} holds no site folders, such as site-a/task-1.csv")
    return names


def _reader_options(sites: Path, overrides: Sequence[str]) -> Table:
    """Return how the sites' tables are read, refusing a setting that would have no effect."""
    has_tables = sites.is_dir() and bool(tables_at(sites))
    usable = ("data.",) if has_tables else ("data.schema=",)
    if useless := [each for each in overrides if not each.startswith(usable)]:
        raise UserError(f"{useless[0]} would have no effect: the data is what {sites} holds")
    options: Table = plugins.load(compose(["data=table", *overrides]).config, "data")
    return options


def _schema_of(folder: Path, sites: Path, options: Table) -> Path:
    """Return the file of the user's schema, or else of one that is drafted from the sites."""
    if options.schema:
        return existing_path(options.schema, "a file that `faircfl schema` wrote", "data.schema")
    schema = folder / SCHEMA_FILE
    if not schema.exists():
        write_atomically(schema, drafted_text([sites], options).encode())
        print(f"Drafted {schema} from the sites' data.")
    return schema


def _policy(options: Table, is_exact: bool) -> PolicyFile:
    """Return the policy that a site gets at the first start."""
    given = {key: getattr(options, key, None) for key in FileOptions.model_fields}
    files = FileOptions.model_validate(given, strict=False)
    return (AS_SIMULATED if is_exact else PolicyFile()).model_copy(update={"files": files})


def _serve(federation: LocalFederation, sites: Sequence[str], settings: Sequence[str]) -> None:
    """Start the federation, say how to use it, and stop it at Ctrl-C or when its server ends."""
    print(f"Starting a SuperLink and the nodes of {', '.join(sites)}", flush=True)
    try:
        federation.start(sites)
        print(_describe_addresses(federation))
        print("Ready. Ctrl-C stops everything. Start a run from the checkout, in another terminal:")
        print(_run_command(federation, len(sites), settings), flush=True)
        with suppress(KeyboardInterrupt):
            _watch(federation)
    finally:
        federation.stop()


def _run_command(federation: LocalFederation, site_count: int, settings: Sequence[str]) -> str:
    """Return the shell command that starts a run on this federation."""
    overrides = ["data=sites", f"scenario.clients={site_count}", *settings]
    if site_count < Scenario().clients_per_round:
        overrides.append(f"scenario.clients_per_round={site_count}")
    run_config = f"overrides={json.dumps(shlex.join(overrides), ensure_ascii=False)}"
    return (
        f"FLWR_HOME={shlex.quote(str(federation.flower_home))} faircfl flower "
        f"flwr run . {CONNECTION} --stream --run-config {shlex.quote(run_config)}"
    )


def _describe_addresses(federation: LocalFederation) -> str:
    if federation.why_no_proxy:
        return (
            f"No proxy: {federation.why_no_proxy}. The nodes call the SuperLink directly, at "
            f"{federation.link_address}, which only this machine can reach. "
            "Sites on other machines need the proxy."
        )
    return (
        f"The nodes call nginx at {federation.site_address}, which passes only the Fleet API. "
        f"The SuperLink and its Control API are at {federation.link_address}, on loopback."
    )


def _watch(federation: LocalFederation) -> None:
    """Report each node that ends, and raise a `UserError` when the server or its proxy does."""
    while federation.server:
        federation.server.require_running()
        if federation.proxy:
            federation.proxy.require_running()
        for site, node in list(federation.nodes.items()):
            try:
                node.require_running()
            except UserError as error:
                print(error, flush=True)
                federation.stop_nodes([site])
        time.sleep(1)
