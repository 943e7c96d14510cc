"""The files of a run folder that still hold a withdrawn site's part."""

from pathlib import Path

from client_app.hosted import CLIENTS_FOLDER
from continual.runtime.storage import StateStore, Writer
from server_app.store.checkpoints import MEMORY, Checkpoints
from server_app.store.models import model_numbers, model_path
from server_app.store.stored_run import SAMPLES_FOLDER, StoredRun
from strategies.federation_state import FederationState


def remnants(stored: StoredRun, federation: FederationState, site: str) -> dict[str, list[Path]]:
    """By what they are. The run needs none of them to go on."""
    path, withdrawal = stored.path, federation.members[site].withdrawal
    if withdrawal is None:
        raise ValueError(f"{site} was not withdrawn")
    memory = StateStore(path / MEMORY, Writer())
    in_use = set(map(memory.folder_of, federation.memory))
    last_task = max((each["task"] or 0 for each in stored.rounds()[: withdrawal.round]), default=0)
    found = {
        "older models": [model_path(path, n) for n in model_numbers(path) if n < withdrawal.model],
        "older checkpoints": [
            p for p in Checkpoints(path).paths() if int(p.stem) < withdrawal.round
        ],
        "sums and generators that are no longer used": sorted(
            {*(path / MEMORY).glob("*")} - in_use
        ),
        "its own state": [StateStore(path / CLIENTS_FOLDER, Writer()).folder_of(site)],
        "generated samples": [
            path / SAMPLES_FOLDER / f"task-{task}.safetensors" for task in range(1, last_task + 1)
        ],
    }
    present = {kind: [each for each in paths if each.exists()] for kind, paths in found.items()}
    return {kind: paths for kind, paths in present.items() if paths}
