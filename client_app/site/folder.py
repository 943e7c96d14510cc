"""A site's folder holds its policy, key, log and models, so only its owner may read it."""

import re
from collections.abc import Mapping
from pathlib import Path

from client_app.site import log, policy_file, split_key
from faircfl.core.errors import UserError
from faircfl.core.private import make_own_part_private

RUN_ID = re.compile(r"[0-9a-f]{32}")  # which names the folder of each run's states and models
BUNDLES_FOLDER = "bundles"  # for those that were refused
LEDGER_FILE = "ledger.sqlite"
HISTORY_FILE = "data.safetensors"  # in a run's folder; it lists the periods that have begun
_OWN_FILES = (
    split_key.FILE,
    log.FILE,
    policy_file.FILE,
    policy_file.SCHEMA_FILE,
    BUNDLES_FOLDER,
    LEDGER_FILE,
)


def site_folder_of(node_config: Mapping[str, object]) -> Path:
    """Return the folder that a SuperNode's `--node-config` names as its `state-dir`."""
    if "state-dir" not in node_config:
        raise UserError("start this SuperNode with state-dir in its --node-config")
    return Path(str(node_config["state-dir"])).expanduser()


def run_ids(site_folder: Path) -> list[str]:
    """Return the ids of the runs that a site has taken part in."""
    return sorted(path.name for path in site_folder.glob("*") if RUN_ID.fullmatch(path.name))


def make_site_folder_private(site_folder: Path) -> None:
    """Create a site's folder, or make private what it holds already."""

    def is_ours(entry: Path) -> bool:
        return entry.name in _OWN_FILES or bool(RUN_ID.fullmatch(entry.name))

    make_own_part_private(site_folder, is_ours)
