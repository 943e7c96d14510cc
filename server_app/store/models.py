"""This module stores a run's numbered models. `model.safetensors` is a copy of the newest."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from continual.data.schema.usage import without_unused
from continual.methods.base import Method
from continual.runtime.numbered_models import model_path
from continual.runtime.storage import load_state, save_state
from continual.state import State
from server_app.store.migrations.checkpoints import migrate_model
from server_app.store.stored_run import last_status
from strategies.federation_state import FederationState

MODEL_FILE = "model.safetensors"


def read_model(folder: Path, file: Path) -> State:
    """Return one of a run's model files, with all the values that `newest_model` gives it."""
    model = load_state(file)
    return State(model.arrays, migrate_model(model.values, last_status(folder).round))


def newest_model(method: Method, server: State, federation: FederationState) -> State:
    """Return the contents of the file for the model that the federation has just numbered.

    Args:
        method: takes the model out of the server's state.
        server: the method's state after the round that left the model.
        federation: the strategy's state after that round.
    """
    model = method.release(server)
    values: dict[str, Any] = {
        "model": model.values,
        "clients": {name: member.versions[-1:] for name, member in federation.active.items()},
        "tasks": {name: member.task for name, member in federation.active.items()},
        "number": len(federation.models),
    }
    shared = {"agreement", "run", "round", "calibrations", "categories"}
    values |= federation.model_dump(mode="json", include=shared)
    if (agreement := federation.agreement) and agreement.spec.table:
        layout = agreement.spec.table.for_model(set(federation.periods), agreement.labels)
        layout = replace(layout, schema=without_unused(layout.schema, federation.categories))
        values["categories"] = {}
        spec = replace(agreement.spec, table=layout)
        values["agreement"] = agreement.model_copy(update={"spec": spec}).model_dump(mode="json")
    return State(model.arrays, values)


def publish(folder: Path, model: State) -> None:
    """Write a `newest_model` under its number, and then as the run's model."""
    save_state(model_path(folder, model.values["number"]), model)
    save_state(folder / MODEL_FILE, model)
