"""This module declares the arguments that the actions of `faircfl site` share."""

import argparse
from collections.abc import Collection
from pathlib import Path

from client_app.site import log, policy_file
from client_app.site.folder import run_ids
from continual.data.names import listed, printable
from faircfl.core.errors import UserError

SHORT_ID = 8  # characters of a run's id, which are enough to tell it from the others


def add_site_folder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="SITE", help="the site's own folder")


def existing_site_folder(args: argparse.Namespace) -> Path:
    """Return the folder that the arguments name, refusing one that is not a site's."""
    folder: Path = args.folder.expanduser().resolve()
    own_files = (log.FILE, policy_file.FILE, policy_file.SCHEMA_FILE)
    is_a_runs = (folder / "run.json").exists()
    if is_a_runs or not (run_ids(folder) or any((folder / name).exists() for name in own_files)):
        raise UserError(
            f"{folder} is not a site's folder. Name the state-dir of the node's --node-config, "
            f"which holds the site's {policy_file.SCHEMA_FILE}"
        )
    return folder


def chosen_run(start: str, runs: Collection[str]) -> str:
    """Return the one of these runs' ids that begins as the user's `--run` does."""
    found = [run for run in runs if run.startswith(start)]
    if len(found) != 1:
        known = listed(sorted(run[:SHORT_ID] for run in runs)) or "none"
        raise UserError(f"--run {printable(start)} names {len(found)} of the site's runs: {known}")
    return found[0]
