"""This module deletes the stored states that a finished run's remaining models have no use for."""

import shutil
from pathlib import Path

from client_app.hosted import CLIENTS_FOLDER
from continual.methods.alone import MEMORY_FOLDER as ALONE_MEMORY_FOLDER
from continual.runtime.numbered_models import model_numbers
from continual.runtime.storage import StateStore, Writer
from server_app.store.checkpoints import MEMORY_FOLDER
from strategies.federation_state import FederationState


def prune(folder: Path, federation: FederationState) -> None:
    """Prune a run that is finished, and so cannot go back a round. Hold the folder's lock."""
    federation.free_states(model_numbers(folder))
    clients = StateStore(folder / CLIENTS_FOLDER, Writer())
    for name, member in federation.members.items():
        clients.prune(name, [*member.published, *member.versions[-1:]])
    memory = StateStore(folder / MEMORY_FOLDER, Writer())
    for key, versions in federation.memory.items():
        memory.prune(key, versions[-1:])
    # Only training needs this, and under ridge it is tens of MB for each client.
    shutil.rmtree(folder / CLIENTS_FOLDER / ALONE_MEMORY_FOLDER, ignore_errors=True)
