"""`faircfl federation`: a SuperLink, its proxy and a SuperNode for each site, until Ctrl-C."""

import argparse
import shlex
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from continual.data.export import write_sites
from continual.data.files import entries
from faircfl.config.compose import compose
from faircfl.config.schema import Scenario
from faircfl.core.errors import UserError
from faircfl.federation.local import CONNECTION, LocalFederation
from server_app.opening import fitted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="for keys, logs and state")
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="the images to deal out to DIR/sites"
    )
    parser.add_argument("--sites", type=Path, help="a folder of your own site folders instead")


def main(args: argparse.Namespace) -> int:
    folder = args.folder.expanduser().resolve()
    sites = (args.sites or folder / "sites").expanduser().resolve()
    names = _site_names(sites, args.overrides, deal=not args.sites and not sites.exists())
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / ".lock", timeout=0):
            _serve(LocalFederation(folder, sites), names)
    except Timeout:
        raise UserError(f"a federation is already running in {folder}") from None
    print(f"Stopped. To start it again: faircfl federation {_again(folder, args.sites and sites)}")
    return 0


def _site_names(sites: Path, overrides: Sequence[str], deal: bool) -> list[str]:
    if deal:
        write_sites(fitted(compose(overrides))[1], sites)
    elif overrides:
        raise UserError(f"{overrides[0]} would have no effect: the data is what {sites} holds")
    if not sites.is_dir():
        raise UserError(f"{sites} is not a folder; --sites takes one with a folder for each site")
    if names := [entry.name for entry in entries(sites) if entry.is_dir()]:
        return names
    raise UserError(f"{sites} holds no site folders, such as site-a/task-1.csv")


def _serve(federation: LocalFederation, sites: Sequence[str]) -> None:
    print(f"Starting a SuperLink and the nodes of {', '.join(sites)}", flush=True)
    try:
        federation.start(sites)
        print(_who_reaches_what(federation))
        overrides = f"data=sites scenario.clients={len(sites)}"
        if len(sites) < Scenario().clients_per_round:
            overrides += f" scenario.clients_per_round={len(sites)}"
        print(
            "Ready. Ctrl-C stops everything. Start a run from the checkout, in another terminal:\n"
            f"FLWR_HOME={shlex.quote(str(federation.flower_home))} faircfl flower "
            f"flwr run . {CONNECTION} --stream --run-config 'overrides=\"{overrides}\"'",
            flush=True,
        )
        with suppress(KeyboardInterrupt):
            _watch(federation)
    finally:
        federation.stop()


def _who_reaches_what(federation: LocalFederation) -> str:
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
    """A run outlives a node, but not the server or its proxy."""
    while federation.server:
        federation.server.require_running()
        if federation.proxy:
            federation.proxy.require_running()
        for site, node in list(federation.nodes.items()):
            try:
                node.require_running()
            except UserError as news:
                print(news, flush=True)
                federation.stop_nodes([site])
        time.sleep(1)


def _again(folder: Path, own_sites: Path | None) -> str:
    return shlex.join([str(folder), *(["--sites", str(own_sites)] if own_sites else [])])
