"""This module reads new images and arrays, at the size and with the encoder of training."""

from collections.abc import Container
from pathlib import Path

import numpy as np
import pandas as pd

from continual.data.encoders.embedding import embed_images
from continual.data.files import MAX_ARRAY_BYTES, explaining_read_errors, refuse_above
from continual.data.names import listed, tidy_name
from continual.data.pixels import resize
from continual.data.readers.images import darkness_notes, files_under, image_files, read_image
from continual.data.readers.npz import as_samples, read_arrays
from continual.data.samples import Samples
from continual.data.tables.cells import as_cell, as_name
from continual.data.types import Spec, Split
from faircfl.core.errors import UserError
from faircfl.core.notes import warning
from faircfl.inference.finished import FinishedRun
from faircfl.inference.inputs import Inputs, require_same_encoder


def read_image_files(run: FinishedRun, path: Path) -> Inputs:
    """Read one image, or every image under a folder, with labels from the folders' names."""
    channels, height, width = run.image_shape
    if height != width:
        raise UserError(f"The model takes arrays of {height}×{width} pixels. Give an .npz file.")
    files = image_files(path)
    if not files:
        raise UserError(f"The model takes images, and {path} holds none.")
    refuse_above(len(files) * channels * height * width, MAX_ARRAY_BYTES, "bytes", path)
    images = np.empty((len(files), channels, height, width), np.uint8)
    for row, file in enumerate(files):
        images[row] = read_image(file, height, channels == 1, bits=run.agreement.spec.bits)

    root = path if path.is_dir() else path.parent
    names = [file.relative_to(root) for file in files]
    known_labels = set(run.labels)
    labels = [_label_of(name, known_labels) for name in names]
    notes = darkness_notes(images)
    if skipped := sorted(set(files_under(path)).difference(files)):
        others = listed((file.relative_to(root) for file in skipped), 5)
        notes.append(warning(f"Skipped, as not images: {others}."))
    rows = pd.DataFrame({"file": [name.as_posix() for name in names]})
    roles = {"label": labels} if any(labels) else {}
    return Inputs(_encoded(run, images), rows, roles, tuple(notes))


def _label_of(image: Path, known_labels: Container[str]) -> str:
    """Return the outermost of an image's folders that is a known label, or else its own folder."""
    folders = [tidy_name(part) for part in image.parts[:-1]]
    for folder in folders:
        if folder in known_labels:
            return folder
    return folders[-1] if folders else ""


def read_array_file(run: FinishedRun, file: Path) -> Inputs:
    """Read an .npz file, with samples as `x` and perhaps labels as `y` and `class_names`."""
    arrays = read_arrays(file)
    if "x" not in arrays:
        raise UserError(f"{file} needs its samples as x, and has {listed(arrays) or 'nothing'}.")
    with explaining_read_errors(file, "an .npz file of samples"):
        x, y = as_samples(arrays["x"]), arrays.get("y")
        if y is not None and "class_names" in arrays and y.dtype.kind in "iu":
            y = np.where(y < 0, "", arrays["class_names"][y])
        labels = None if y is None else y.reshape(len(x)).astype(str).tolist()

    are_images = x.ndim == 4
    shape = run.image_shape if run.takes_images else run.agreement.spec.shape
    takes_squares = len(shape) == 3 and shape[1] == shape[2]
    if are_images and takes_squares:
        x = resize(x, shape[1])
    if x.shape[1:] != shape:
        raise UserError(f"The samples of {file} have the shape {x.shape[1:]}, not {shape}.")
    roles = {} if labels is None else {"label": [as_name(as_cell(label)) for label in labels]}
    rows = pd.DataFrame({"index": np.arange(len(x)).astype(str)})
    return Inputs(_encoded(run, x) if are_images else x, rows, roles)


def _encoded(run: FinishedRun, images: np.ndarray) -> np.ndarray:
    """Return the images' embeddings if the run had an encoder, and otherwise the images."""
    encoder = run.config.data.get("encoder")
    if encoder is None:
        return images
    unlabelled = Split(images, np.zeros(len(images)))
    samples = embed_images(Samples(Spec("image", images.shape[1:]), (), unlabelled), encoder)
    require_same_encoder(samples.spec, run.agreement.spec)
    return samples.rows.x
