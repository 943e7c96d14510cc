"""The numbered models that a run leaves, of which `model.safetensors` is the newest."""

from pathlib import Path

from continual.methods.base import Method
from continual.runtime.storage import load_state, save_state
from continual.state import State
from server_app.store.migrations.checkpoints import migrate_model
from server_app.store.stored_run import last_status
from strategies.federation_state import FederationState

MODEL_FILE, MODELS_FOLDER = "model.safetensors", "models"


def model_path(folder: Path, number: int) -> Path:
    return folder / MODELS_FOLDER / f"{number:06d}.safetensors"


def model_numbers(folder: Path) -> list[int]:
    names = (path.stem for path in (folder / MODELS_FOLDER).glob("*.safetensors"))
    return sorted(int(name) for name in names if name.isdecimal())


def read_model(folder: Path, file: Path) -> State:
    """Return one of a run's model files, with the values that `newest_model` gives it."""
    model = load_state(file)
    return State(model.arrays, migrate_model(model.values, last_status(folder).round))


def newest_model(method: Method, server: State, federation: FederationState) -> State:
    """`server` must be that of the round which left it."""
    model = method.release(server)
    values = {
        "model": model.values,
        "clients": {name: member.versions[-1:] for name, member in federation.active.items()},
        "number": len(federation.models),
    }
    kept = {"agreement", "run", "round", "calibrations", "categories"}
    return State(model.arrays, values | federation.model_dump(mode="json", include=kept))


def publish(folder: Path, model: State) -> None:
    save_state(model_path(folder, model.values["number"]), model)
    save_state(folder / MODEL_FILE, model)
