"""This module tells an export's folder from any other, and finds the exports of a run."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

from continual.data.names import listed
from continual.runtime.storage import write_atomically
from faircfl.core.errors import UserError
from faircfl.outputs.replacing import DRAFT_SUFFIX, drafts_of
from server_app.table_rules import SCHEMA_FILE

ONNX_FILE = "model.onnx"
INPUTS_FILE = "inputs.json"
SCRIPT_FILE = "predict.py"
CARD_FILE = "MODEL_CARD.md"
# Python and file managers leave the last three, and nobody misses them.
_REPLACEABLE = {ONNX_FILE, INPUTS_FILE, SCRIPT_FILE, CARD_FILE, SCHEMA_FILE}
_REPLACEABLE |= {"__pycache__", ".DS_Store", "Thumbs.db"}
# In a run's folder, this holds a small file with the path of each export that went elsewhere.
PATHS_FOLDER = ".exported-to"


@dataclass(frozen=True)
class Source:
    """A source says which model an export holds. It is `source` in the export's `inputs.json`.

    Attributes:
        run: the run's id, or None in an export of a release that did not record it.
        model: the model's number, or 0 in such an export.
    """

    run: str | None = None
    model: int = 0


def source_of(folder: Path) -> Source | None:
    """Return the source of the export in a folder, or None if no export can be read there."""
    try:
        inputs = json.loads((folder / INPUTS_FILE).read_bytes())
        if not {"labels", "output", "x"} <= set(inputs):
            return None
        return Source(**inputs.get("source", {}))
    except (OSError, ValueError, TypeError, AttributeError):
        return None


def require_replaceable_folder(folder: Path) -> None:
    """Refuse a folder that cannot be replaced whole, or that holds anything but an export."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise UserError(f"{folder} is a file, and an export is a folder. Name another output")
    # A shell that stood in the folder would be left in the old, deleted one.
    if os.path.ismount(folder) or folder == Path.cwd():
        raise UserError(
            f"an export replaces its folder whole, so it cannot go to {folder}, which is the "
            "current folder or a disk's own. Name a folder inside it"
        )
    replaceable = _REPLACEABLE if source_of(folder) else set()
    if others := sorted({entry.name for entry in folder.iterdir()} - replaceable):
        raise UserError(
            f"an export replaces its folder whole, and {folder} holds what is not an export's: "
            f"{listed(others, 5)}. Move that, or name another output"
        )


def remember_export(run_folder: Path, folder: Path) -> None:
    """Note in a run's folder where an export goes, so that a withdrawal can name it."""
    is_found_anyway = folder.parent == run_folder
    if not is_found_anyway and os.access(run_folder, os.W_OK):  # a read-only copy can be exported
        name = hashlib.sha256(bytes(folder)).hexdigest()[:16]
        write_atomically(run_folder / PATHS_FOLDER / f"{name}.txt", bytes(folder))


def exports_before(run_folder: Path, run: str, model: int) -> list[Path]:
    """Return the known folders that hold an export of one of a run's older models.

    Args:
        run_folder: the run's folder.
        run: the run's id.
        model: the number of the first model that does not count.
    """
    folders = set(run_folder.glob("*/"))
    for note in (run_folder / PATHS_FOLDER).glob("*.txt"):
        folder = Path(os.fsdecode(note.read_bytes()))
        folders |= {folder, *drafts_of(folder)}

    def is_older(folder: Path) -> bool:
        source = source_of(folder)
        if source is None:  # a kill may have left a draft half deleted, with any model in it
            return folder.suffix == DRAFT_SUFFIX and folder.is_dir()
        return source.run in (run, None) and source.model < model

    return sorted(filter(is_older, folders))
