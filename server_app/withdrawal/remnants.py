"""Remnants are the files that still hold a withdrawn site's part. The run needs none of them."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from client_app.hosted import CLIENTS_FOLDER
from continual.runtime.numbered_models import model_numbers, model_path
from continual.runtime.storage import StateStore, Writer, delete_file, sync_folder
from server_app.store.checkpoints import MEMORY_FOLDER, Checkpoints
from server_app.store.drafts import drafts
from server_app.store.stored_run import StoredRun, samples_path
from strategies.federation_state import FederationState

# Files and folders, under a description of each kind.
Remnants = dict[str, list[Path]]


def find_remnants(stored: StoredRun, federation: FederationState, sites: Sequence[str]) -> Remnants:
    """Return the remnants of these withdrawn sites. A kind of which there is none is left out."""
    found: Remnants = {}
    for site in sites:
        for kind, paths in _possible_remnants(stored, federation, site).items():
            if present := [path for path in paths if path.exists()]:
                found[kind] = sorted({*found.get(kind, ()), *present})
    return found


def remove_remnants(remnants: Remnants) -> None:
    for paths in remnants.values():
        for path in paths:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                delete_file(path)
            if path.parent.exists():
                sync_folder(path.parent)  # a crash must not undo what a receipt says


def _possible_remnants(stored: StoredRun, federation: FederationState, site: str) -> Remnants:
    folder, withdrawal = stored.path, federation.members[site].withdrawal
    assert withdrawal is not None
    first_kept = len(federation.models) if withdrawal.why_part_stays else withdrawal.model or 0
    models = [number for number in model_numbers(folder) if number < first_kept]
    checkpoints = [p for p in Checkpoints(folder).paths() if int(p.stem) < withdrawal.round]
    memory = StateStore(folder / MEMORY_FOLDER, Writer())
    in_use = {memory.folder_of(key) for key in federation.memory}
    unused = [path for path in (folder / MEMORY_FOLDER).glob("*") if path not in in_use]
    last_task = max((each["task"] or 0 for each in stored.rounds()[: withdrawal.round]), default=0)
    return {
        "older models": [model_path(folder, number) for number in models],
        "older checkpoints": checkpoints,
        "sums and generators that are no longer used": unused,
        "its own state": [StateStore(folder / CLIENTS_FOLDER, Writer()).folder_of(site)],
        "generated samples": [samples_path(folder, task) for task in range(1, last_task + 1)],
        "drafts that a stopped run left": drafts(folder, federation),
    }
