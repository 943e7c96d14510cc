"""The user's own images, in one folder for each class."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from continual.data.base import DataSource
from continual.data.encoders import EDGES, Encoder, embed_images
from continual.data.files import MAX_ARRAY_BYTES, entries, existing, reading, refuse_above
from continual.data.names import listed, numbered, tidy
from continual.data.pixels import Side
from continual.data.samples import ROLES, TRAIN, Samples
from continual.data.types import WARNING, Dataset, Spec, Split
from faircfl.core.errors import UserError

MAX_PIXELS = 80_000_000

_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}
# Pillow would hand some other formats to outside programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")


@dataclass(frozen=True, kw_only=True)
class Images(DataSource):
    size: Side | None = None  # None is 32, or 224 with a pretrained encoder
    grey: bool = False  # one channel instead of three
    encoder: Encoder = None

    def load(self, seed: int) -> Dataset:
        folder = existing(self.path, "a folder that holds one folder of images for each class")
        samples = read_class_folders(folder, image_side(self.size, self.encoder), self.grey)
        return embed_images(samples, self.encoder).split(seed)


def image_side(size: int | None, encoder: str | None) -> int:
    """Small enough to train on from scratch, or as large as pretrained encoders look."""
    return size or (32 if encoder in (None, EDGES) else 224)


def read_class_folders(folder: Path, size: int, grey: bool) -> Samples:
    roots = _split_folders(folder)
    found: list[tuple[Path, str, int]] = []
    skipped: list[str] = []
    for role, root in sorted(roots.items()):
        for entry in entries(root):
            for file in files_under(entry):
                if entry.is_dir() and file.suffix.lower() in _SUFFIXES:
                    found.append((file, tidy(entry.name), role))
                else:
                    skipped.append(str(file.relative_to(folder)))
    if not found:
        raise UserError(f"{folder} holds no images in class folders, such as cat/1.png. Add some.")
    shape = (1 if grey else 3, size, size)
    refuse_above(
        len(found) * shape[0] * size**2, MAX_ARRAY_BYTES, "bytes", f"{folder} at this size"
    )
    files, names, roles = zip(*found, strict=True)
    classes, labels = numbered(names)
    images = np.empty((len(files), *shape), dtype=np.uint8)
    for row, file in enumerate(files):
        images[row] = read_image(file, size, grey)
    notes = [f"{len(files)} images, as {size}×{size} {'grey' if grey else 'RGB'}."]
    if skipped:
        notes.append(f"{WARNING}Skipped, as not images in a class folder: {listed(skipped, 5)}.")
    rows = Split(images, labels)
    return Samples(
        Spec("image", shape), classes, rows, np.array(roles), frozenset(roots), notes=tuple(notes)
    )


def read_image(file: Path, size: int, grey: bool) -> np.ndarray:
    """uint8 (channels, size, size): upright, stretched to a square, transparent parts white."""
    from PIL import Image, ImageOps

    with reading(file, "an image"), Image.open(file, formats=_FORMATS) as opened:
        refuse_above(opened.width * opened.height, MAX_PIXELS, "pixels", file)
        opened.draft(None, (4 * size, 4 * size))
        image = ImageOps.exif_transpose(opened)
        # Pillow's own conversion clips deep pixels to white.
        if image.mode.startswith("I;16"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        elif image.mode in ("I", "F"):
            raise ValueError("its pixels have no fixed range. Save it as an 8-bit or 16-bit PNG.")
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        image = image.convert("L" if grey else "RGB")
        pixels = np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))
    return pixels[None] if grey else pixels.transpose(2, 0, 1)


def files_under(entry: Path) -> Iterator[Path]:
    if not entry.is_dir():
        yield entry
        return
    for child in entries(entry):
        if not (child.is_symlink() and entry.resolve().is_relative_to(child.resolve())):
            yield from files_under(child)


def _split_folders(folder: Path) -> dict[int, Path]:
    """`train` is a split only if it holds folders: it is also the name of a vehicle."""
    folders = [entry for entry in entries(folder) if entry.is_dir()]
    roots = {ROLES[each.name.lower()]: each for each in folders if each.name.lower() in ROLES}
    if TRAIN not in roots or not any(entry.is_dir() for entry in entries(roots[TRAIN])):
        return {TRAIN: folder}
    if others := [each.name for each in folders if each not in roots.values()]:
        raise UserError(
            f"{folder} holds {listed(others)} beside its splits. Keep only train, validation and "
            "test there, each with one folder for each class."
        )
    for root in roots.values():
        if not any(entry.is_dir() for entry in entries(root)):
            raise UserError(f"{root} has no class folders. Sort its images into some, or move it.")
    return roots
