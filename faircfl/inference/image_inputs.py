"""New images and arrays, brought to the size and the encoder that training used."""

from pathlib import Path

import numpy as np
import pandas as pd

from continual.data.encoders.embedding import embed_images
from continual.data.files import MAX_ARRAY_BYTES, reading, refuse_above
from continual.data.names import listed, tidy
from continual.data.pixels import resize
from continual.data.readers.images import (
    darkness_notes,
    files_under,
    image_files,
    image_side,
    read_image,
)
from continual.data.readers.npz import as_samples, read_arrays
from continual.data.samples import Samples
from continual.data.tables.cells import as_cell, as_name
from continual.data.types import Spec, Split
from faircfl.core.errors import UserError
from faircfl.core.notes import warning
from faircfl.inference.finished import FinishedRun
from faircfl.inference.inputs import Inputs
from faircfl.inference.table_inputs import require_same_encoder, takes_images


def image_shape(run: FinishedRun) -> tuple[int, ...]:
    """Of the images that the model, or its encoder, took."""
    spec, data = run.agreement.spec, run.config.data
    if spec.kind == "image":
        return spec.shape
    side = image_side(data.get("size"), data.get("encoder"))
    return spec.encoded_from or (1 if data.get("grey") else 3, side, side)


def read_image_files(run: FinishedRun, path: Path) -> Inputs:
    """Every image under a folder. One's label is the folder above it that is named as a class."""
    channels, height, width = shape = image_shape(run)
    if height != width:
        raise UserError(f"The model takes arrays of {height}×{width} pixels. Give an .npz file.")
    if not (files := image_files(path)):
        raise UserError(f"The model takes images, and {path} holds none.")
    refuse_above(len(files) * channels * height * width, MAX_ARRAY_BYTES, "bytes", path)
    images = np.empty((len(files), *shape), np.uint8)
    for row, file in enumerate(files):
        images[row] = read_image(file, height, channels == 1, bits=run.agreement.spec.bits)
    root = path if path.is_dir() else path.parent
    names, known = [file.relative_to(root) for file in files], set(run.labels)
    folders = [[tidy(part) for part in name.parts[:-1]] or [""] for name in names]
    labels = [next((part for part in parts if part in known), parts[-1]) for parts in folders]
    notes = darkness_notes(images)
    if skipped := sorted(set(files_under(path)).difference(files)):
        others = listed((file.relative_to(root) for file in skipped), 5)
        notes.append(warning(f"Skipped, as not images: {others}."))
    rows = pd.DataFrame({"file": [name.as_posix() for name in names]})
    roles = {"label": labels} if any(labels) else {}
    return Inputs(encoded_images(run, images), rows, roles, tuple(notes))


def read_array_file(run: FinishedRun, file: Path) -> Inputs:
    arrays = read_arrays(file)
    if "x" not in arrays:
        raise UserError(f"{file} needs its samples as x, and has {listed(arrays) or 'nothing'}.")
    with reading(file, "an .npz file of samples"):
        x, y = as_samples(arrays["x"]), arrays.get("y")
        if y is not None and "class_names" in arrays and y.dtype.kind in "iu":
            y = np.where(y < 0, "", arrays["class_names"][y])
        labels = None if y is None else y.reshape(len(x)).astype(str).tolist()
    wanted = image_shape(run) if takes_images(run) else run.agreement.spec.shape
    if x.ndim == 4 and len(wanted) == 3 and wanted[1] == wanted[2]:
        x = resize(x, wanted[1])
    if x.shape[1:] != wanted:
        raise UserError(f"The samples of {file} have the shape {x.shape[1:]}, not {wanted}.")
    roles = {} if labels is None else {"label": [as_name(as_cell(each)) for each in labels]}
    rows = pd.DataFrame({"index": np.arange(len(x)).astype(str)})
    return Inputs(encoded_images(run, x) if x.ndim == 4 else x, rows, roles)


def encoded_images(run: FinishedRun, images: np.ndarray) -> np.ndarray:
    if (encoder := run.config.data.get("encoder")) is None:
        return images
    samples = Samples(Spec("image", images.shape[1:]), (), Split(images, np.zeros(len(images))))
    samples = embed_images(samples, encoder)
    require_same_encoder(samples.spec, run.agreement.spec)
    return samples.rows.x
