"""Drafts are the files that a run wrote for a round which it did not commit."""

from pathlib import Path

from continual.runtime.storage import UNFINISHED
from server_app.store.checkpoints import MEMORY_FOLDER, Checkpoints
from strategies.federation_state import FederationState


def drafts(folder: Path, federation: FederationState) -> list[Path]:
    """Return a run's half-written files, and its checkpoints and memory of rounds after this state.

    Hold the folder's lock.
    """
    by_round = [*Checkpoints(folder).paths(), *(folder / MEMORY_FOLDER).glob("*/*.safetensors")]
    later = [
        path for path in by_round if path.stem.isdecimal() and int(path.stem) > federation.round
    ]
    return [*later, *folder.rglob(f"*{UNFINISHED}")]
