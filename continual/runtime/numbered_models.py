"""This module names the files of a run's numbered models, at the server and at a site alike."""

from pathlib import Path

MODELS_FOLDER = "models"


def model_path(folder: Path, number: int) -> Path:
    return folder / MODELS_FOLDER / f"{number:06d}.safetensors"


def model_numbers(folder: Path) -> list[int]:
    """Return the numbers of the models that are still in `models/`, oldest first."""
    names = (path.stem for path in (folder / MODELS_FOLDER).glob("*.safetensors"))
    return sorted(int(name) for name in names if name.isdecimal())
