"""This module reads the user's own images, from one folder for each class."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from continual.data.base import DataSource
from continual.data.encoders.embedding import EDGES, Encoder, embed_images
from continual.data.files import (
    MAX_ARRAY_BYTES,
    entries,
    existing_path,
    explaining_read_errors,
    refuse_above,
)
from continual.data.names import check_names, index_names, listed, tidy_name
from continual.data.pixels import Bits, Side
from continual.data.readers.image_folders import is_image, split_folders, subfolders, unwrapped
from continual.data.samples import Samples, check_class_count, classes_note
from continual.data.types import FULL_DEPTH, Dataset, Spec, Split
from faircfl.core.errors import UserError
from faircfl.core.notes import Note, warning

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

MAX_PIXELS = 80_000_000

# This is an image's file, its class's folder, and the split that the folders put it in.
Found = tuple[Path, Path, int]

# Pillow would hand some other formats to outside programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
# Pixels stay below this if they are scaled from two bits more than they use.
_DARK = 64


@dataclass(frozen=True, kw_only=True)
class Images(DataSource):
    """This source reads a folder that holds one folder of images for each class.

    Attributes:
        path: that folder. It may instead hold `train`, `validation` and `test` folders, each
            with its own class folders.
        size: the side in pixels that images are resized to. None is 32, or 224 with a pretrained
            encoder.
        grey: whether images are read with one channel instead of three.
        bits: how many bits of 16-bit files are in use. None goes by the brightest pixel.
        encoder: `edges`, or a pretrained model whose embedding replaces each image.
    """

    size: Side | None = None
    grey: bool = False
    bits: Bits | None = None
    encoder: Encoder = None

    def load(self, seed: int) -> Dataset:
        """Return the data set. `seed` cuts the splits that the folders do not give."""
        folder = existing_path(self.path, "a folder that holds one folder of images for each class")
        size = image_side(self.size, self.encoder)
        samples = read_class_folders(folder, size, self.grey, bits=self.bits, unwrap=True)
        return embed_images(samples, self.encoder).split(seed)


def image_side(size: int | None, encoder: str | None) -> int:
    """Return `size`, or else a side that suits training from scratch or a pretrained encoder."""
    return size or (32 if encoder in (None, EDGES) else 224)


def read_class_folders(
    folder: Path, size: int, grey: bool, *, bits: int | None = None, unwrap: bool = False
) -> Samples:
    """Return the images under a folder, each labelled with the name of its class folder.

    Args:
        folder: the folder of the class folders, or of the splits that hold them.
        size: the side in pixels that images are resized to.
        grey: whether they get one channel instead of three.
        bits: how many bits of 16-bit files are in use. None goes by the brightest pixel.
        unwrap: whether to look for the classes inside a lone folder. A site's task does not,
            since it may have just one class.
    """
    splits = split_folders(unwrapped(folder) if unwrap else folder)
    found = []
    for role, split in sorted(splits.items()):
        for class_folder in subfolders(split):
            found += [(file, class_folder, role) for file in image_files(class_folder)]
    return read_found(folder, found, frozenset(splits), size, grey, bits)


def read_found(
    folder: Path,
    found: Sequence[Found],
    given: frozenset[int],
    size: int,
    grey: bool,
    bits: int | None,
) -> Samples:
    """Return the images that were `found`, in a folder that gives the splits in `given`.

    The other arguments are those of `read_class_folders`.
    """
    if not found:
        raise UserError(f"{folder} holds no images in class folders, such as cat/1.png. Add some.")
    shape = (1 if grey else 3, size, size)
    refuse_above(
        len(found) * shape[0] * size**2, MAX_ARRAY_BYTES, "bytes", f"{folder} at this size"
    )
    files, class_folders, roles = zip(*found, strict=True)
    classes, labels = index_names([tidy_name(each.name) for each in class_folders])
    check_class_count(classes)
    check_names(classes, "class", folder)
    if "" in classes:
        raise UserError(f"A class folder in {folder} has a blank name. Rename it.")
    depth = bits or _bits_in_use(files)
    images = np.empty((len(files), *shape), dtype=np.uint8)
    for row, file in enumerate(files):
        images[row] = read_image(file, size, grey, bits=depth)

    form = f"{len(files)} images, as {size}×{size} {'grey' if grey else 'RGB'}."
    notes = [Note(f"{form} {classes_note(classes)}")]
    if depth < FULL_DEPTH:
        notes.append(Note(f"16-bit files are scaled from {depth} bits in use (data.bits)."))
    notes += _layout_warnings(folder, files, classes, class_folders[0])
    notes += darkness_notes(images)
    spec, rows = Spec("image", shape, bits=depth), Split(images, labels)
    return Samples(spec, classes, rows, np.array(roles), given, notes=tuple(notes))


def _layout_warnings(
    folder: Path, files: Sequence[Path], classes: Sequence[str], first_class_folder: Path
) -> list[Note]:
    """Return warnings of files that were not read, and of a lone class that may hold several."""
    notes = []
    taken = set(files)
    if skipped := [file.relative_to(folder) for file in files_under(folder) if file not in taken]:
        notes.append(warning(f"Skipped, as not images in a class folder: {listed(skipped, 5)}."))
    if len(classes) == 1 and len(inner := subfolders(first_class_folder)) > 1:
        notes.append(
            warning(
                f"{classes[0]} is read as one class. If its folders "
                f"({listed((each.name for each in inner), 5)}) are the classes, move them up."
            )
        )
    return notes


def read_image(file: Path, size: int, grey: bool, *, bits: int = FULL_DEPTH) -> np.ndarray:
    """Return an image as uint8 (channels, size, size), upright and white where it is transparent.

    Args:
        file: the image file.
        size: the side in pixels of the square that it is stretched to.
        grey: whether it gets one channel instead of three.
        bits: how many bits are in use, if it is a 16-bit file.
    """
    from PIL import Image, ImageOps

    with _opened(file) as opened:
        opened.draft(None, (4 * size, 4 * size))  # a JPEG decodes faster at a fraction of its size
        image = ImageOps.exif_transpose(opened)
        if _is_16_bit(image):
            image = _to_8_bits(image, bits, file)
        elif image.mode in ("I", "F"):
            raise ValueError("its pixels have no fixed range. Save it as an 8-bit or 16-bit PNG.")
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        image = image.convert("L" if grey else "RGB")
        pixels = np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))
    return pixels[None] if grey else pixels.transpose(2, 0, 1)


def _to_8_bits(image: "Picture", bits: int, file: Path) -> "Picture":
    """Return a 16-bit image scaled down from `bits`. Pillow's own conversion clips it to white."""
    from PIL import Image

    pixels = np.asarray(image)
    if (brightest := int(pixels.max())) >= 2**bits:
        raise UserError(
            f"{file} has a pixel of {brightest}, too bright for the {bits} bits that the "
            f"run's images are scaled from. Train with data.bits={_depth(brightest)}."
        )
    return Image.fromarray((pixels >> (bits - 8)).astype(np.uint8))


def _bits_in_use(files: Iterable[Path]) -> int:
    """Return the depth that holds the brightest pixel of the 16-bit files, or 16 without any."""
    brightest = []
    for file in files:
        with _opened(file) as opened:
            if _is_16_bit(opened):
                brightest.append(int(np.asarray(opened).max()))
    return _depth(max(brightest)) if brightest else FULL_DEPTH


def darkness_notes(images: np.ndarray) -> list[Note]:
    """Return a warning if all of these images look as if they were scaled from too many bits."""
    if (brightest := int(images.max())) >= _DARK:
        return []
    return [
        warning(
            f"The images are almost black: their brightest pixel is {brightest} of 255. If "
            "they are 16-bit files, check data.bits. It scales grey ones only."
        )
    ]


def image_files(entry: Path) -> list[Path]:
    """Return the image files among `files_under(entry)`."""
    return [file for file in files_under(entry) if is_image(file)]


def files_under(entry: Path) -> Iterator[Path]:
    """Yield the files at any depth under a folder, in natural order, or the file that is named."""
    if not entry.is_dir():
        yield entry
        return
    for child in entries(entry):
        links_back = child.is_symlink() and entry.resolve().is_relative_to(child.resolve())
        if not links_back:
            yield from files_under(child)


@contextmanager
def _opened(file: Path) -> Iterator["Picture"]:
    """Open an image of a safe format and size. A failure inside the block names the file."""
    from PIL import Image

    with explaining_read_errors(file, "an image"), Image.open(file, formats=_FORMATS) as opened:
        refuse_above(opened.width * opened.height, MAX_PIXELS, "pixels", file)
        yield opened


def _is_16_bit(image: "Picture") -> bool:
    return image.mode.startswith("I;16")


def _depth(brightest: int) -> int:
    """Return the smallest even depth that holds a pixel.

    Sensors have an even number of bits, and rounding up to one lets more sites agree.
    """
    return next(bits for bits in range(8, FULL_DEPTH + 1, 2) if brightest < 2**bits)
