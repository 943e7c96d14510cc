"""This module finds the splits in a folder of images, and looks inside folders that wrap them."""

import re
from pathlib import Path

from continual.data.files import entries
from continual.data.names import listed
from continual.data.samples import SPLITS_BY_NAME, TRAIN
from faircfl.core.errors import UserError

SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}


def is_image(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES


def subfolders(folder: Path) -> list[Path]:
    return [entry for entry in entries(folder) if entry.is_dir()]


def unwrapped(folder: Path) -> Path:
    """Return the folder of the classes or splits, which an archive often nests in lone folders."""
    inner = subfolders(folder)
    if len(inner) != 1:
        return folder
    (lone,) = inner
    links_back = folder.resolve().is_relative_to(lone.resolve())
    if links_back or not _is_wrapper(lone):
        return folder
    return unwrapped(lone)


def _is_wrapper(lone: Path) -> bool:
    """Return whether a lone folder holds the classes, as opposed to being the only class."""
    inner = subfolders(lone)
    if len(inner) == 1:
        return not any(map(is_image, entries(lone)))
    return len(inner) > 1


def split_folders(folder: Path) -> dict[int, Path]:
    """Return, for each split, the folder of its class folders. Without splits, all is training."""
    folders = subfolders(folder)
    splits = {role: each for each in folders if (role := split_of(each)) is not None}
    if not _are_splits(splits, folders):
        return {TRAIN: folder}
    if others := [each.name for each in folders if each not in splits.values()]:
        raise UserError(
            f"{folder} holds {listed(others)} beside its splits. Keep only train, validation and "
            "test there, each with one folder for each class."
        )
    return {role: _class_parent(split) for role, split in splits.items()}


def _class_parent(split: Path) -> Path:
    """Return the folder of a split's classes: its own, or a namesake inside, as in train/train."""
    inner = subfolders(split)
    if not inner:
        raise UserError(f"{split} has no class folders. Sort its images into some, or move it.")
    namesake = split / split.name
    return namesake if inner == [namesake] and subfolders(namesake) else split


def split_of(folder: Path) -> int | None:
    """Return the one split that a name such as `Training`, `seg_train` or `val2017` mentions."""
    roles = {
        SPLITS_BY_NAME[word]
        for word in re.findall("[a-z]+", folder.name.lower())
        if word in SPLITS_BY_NAME
    }
    return roles.pop() if len(roles) == 1 else None


def _are_splits(named: dict[int, Path], folders: list[Path]) -> bool:
    """Return whether the `named` ones among the folders are splits, and not classes.

    One name proves nothing: `train` is also a vehicle, and `test tube` a class.
    """
    if TRAIN not in named:
        return False
    if not subfolders(named[TRAIN]):
        return len(named) > 1 and all(each.name.lower() in SPLITS_BY_NAME for each in folders)
    return named[TRAIN].name.lower() == "train" or len(named) > 1 or len(folders) == 1
