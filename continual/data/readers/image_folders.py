"""Which of the folders in a folder of images are its splits, and which merely wrap it."""

import re
from pathlib import Path

from continual.data.files import entries
from continual.data.names import listed
from continual.data.samples import ROLES, TRAIN
from faircfl.core.errors import UserError

SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}


def is_image(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES


def subfolders(folder: Path) -> list[Path]:
    return [entry for entry in entries(folder) if entry.is_dir()]


def unwrapped(folder: Path) -> Path:
    """Unpacking an archive often leaves the class folders inside a lone folder."""
    inner = subfolders(folder)
    if len(inner) != 1 or folder.resolve().is_relative_to(inner[0].resolve()):  # a link's loop
        return folder
    is_wrapper = subfolders(inner[0]) and not any(map(is_image, entries(inner[0])))
    return unwrapped(inner[0]) if is_wrapper or len(subfolders(inner[0])) > 1 else folder


def split_folders(folder: Path) -> dict[int, Path]:
    """For each split, the folder that holds its class folders."""
    folders = subfolders(folder)
    roots = {role: each for each in folders if (role := role_of(each)) is not None}
    if not _are_splits(roots, folders):
        return {TRAIN: folder}
    if others := [each.name for each in folders if each not in roots.values()]:
        raise UserError(
            f"{folder} holds {listed(others)} beside its splits. Keep only train, validation and "
            "test there, each with one folder for each class."
        )
    for role, root in roots.items():
        if not (inner := subfolders(root)):
            raise UserError(f"{root} has no class folders. Sort its images into some, or move it.")
        if inner == [root / root.name] and subfolders(inner[0]):
            roots[role] = inner[0]
    return roots


def role_of(folder: Path) -> int | None:
    """Of `train`, `Training`, `seg_train`, `train2017` and their like."""
    roles = {ROLES[word] for word in re.findall("[a-z]+", folder.name.lower()) if word in ROLES}
    return roles.pop() if len(roles) == 1 else None


def _are_splits(roots: dict[int, Path], folders: list[Path]) -> bool:
    """One name proves nothing: `train` is also a vehicle, and `test tube` a class."""
    if TRAIN not in roots:
        return False
    if not subfolders(roots[TRAIN]):
        return len(roots) > 1 and all(each.name.lower() in ROLES for each in folders)
    return roots[TRAIN].name.lower() == "train" or len(roots) > 1 or len(folders) == 1
