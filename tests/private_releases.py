"""This module makes small data of every form that privacy covers, and releases it."""

import numpy as np

from continual.data.scaling import prepare_inputs, public_scaling
from continual.data.schema.layout import Layout
from continual.data.schema.statement import ColumnSchema, Schema
from continual.data.tables.raw import table_spec
from continual.data.types import Spec
from continual.privacy.counts import noisy_counts
from continual.privacy.noise import SeededNoise
from continual.privacy.sums import noisy_sums

RHO = 0.185  # about ε = 3
NEARLY_EXACT = 1e6

SCHEMA = Schema(
    label="y",
    labels=("a", "b", "c"),
    columns={
        "age": ColumnSchema(kind="number", quantiles=(0, 1, 2, 3), empty=True),
        "smokes": ColumnSchema(kind="binary"),
        "ward": ColumnSchema(kind="category", categories=("p", "q", "r"), empty=True),
    },
)
LAYOUT = Layout.first(SCHEMA, may_grow=True)
_TEXT = Spec("vector", (5,), scaled=tuple(range(5)), columns=tuple(f"t[{i}]" for i in range(5)))
SPECS = {
    "array": Spec("vector", (4,), scaled=(0, 1, 2, 3)),
    "table": table_spec(LAYOUT),
    "table with text": table_spec(LAYOUT, _TEXT),
    "small image": Spec("image", (1, 4, 4)),
    "image": Spec("image", (1, 12, 12)),
}


def random_inputs(spec, rows, rng):
    """Return a model's inputs for random raw samples. A tenth of a table's cells may be empty."""
    if spec.kind == "image":
        raw = rng.integers(0, 256, (rows, *spec.shape))
    else:
        raw = rng.normal(size=(rows, *spec.raw_shape))
    if spec.table:
        raw[:, :3] = rng.integers(0, (4, 2, 3), (rows, 3))
        raw[:, [0, 2]] = np.where(rng.random((rows, 2)) < 0.1, np.nan, raw[:, [0, 2]])
    return prepare_inputs(spec, raw, public_scaling(spec))


def release(spec, x, y, classes=3, rho=RHO, persons=None, noise=None):
    """Return the noisy sums of both steps."""
    noise = noise or SeededNoise(np.random.default_rng(0))
    counts = noisy_counts(y, persons, classes, rho, noise)
    return noisy_sums(spec, x, y, persons, counts, rho, noise)
