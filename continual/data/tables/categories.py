"""Which categories a table's training rows held, known by their hashed codes alone."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from continual.data.types import Part, Spec

# For each categorical column, the training rows with each code. A code is its bits, as hex.
CategoryCounts = dict[str, dict[str, int]]
NARROWEST = 16  # the least that `data.category_width` allows


def category_columns(spec: Spec) -> dict[str, slice]:
    """Where each categorical column's features are: those named `NAME[0]`, `NAME[1]` and so on."""
    scaled, places = set(spec.scaled), dict[str, list[int]]()
    for place, name in enumerate(spec.columns):
        if place not in scaled and (match := re.fullmatch(r"(.*)\[[0-9]+\]", name)):
            places.setdefault(match[1], []).append(place)
    return {key: slice(at[0], at[-1] + 1) for key, at in places.items() if len(at) >= NARROWEST}


def uncoded_places(spec: Spec) -> list[int]:
    """Of the features that belong to no categorical column."""
    coded = {i for at in category_columns(spec).values() for i in range(at.start, at.stop)}
    return [place for place in range(len(spec.columns)) if place not in coded]


def distinct_codes(features: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The codes among one column's features, and each row's index into them."""
    packed = np.ascontiguousarray(np.packbits(features > 0, axis=1))
    codes, places = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True)
    return [code.tobytes().hex() for code in codes], places


def count_categories(spec: Spec, parts: Iterable[Part]) -> CategoryCounts:
    columns = category_columns(spec)
    counts = {key: Counter[str]() for key in columns}
    for part in parts if columns else ():
        rows = part.raw("train")
        for key, place in columns.items():
            codes, places = distinct_codes(rows[:, place])
            counts[key].update(dict(zip(codes, np.bincount(places).tolist(), strict=True)))
    return {key: dict(own) for key, own in counts.items()}


def merged_categories(nodes: Iterable[CategoryCounts]) -> CategoryCounts:
    counts: dict[str, Counter[str]] = {}
    for node in nodes:
        for key, own in node.items():
            counts.setdefault(key, Counter()).update(own)
    return {key: dict(sorted(own.items())) for key, own in sorted(counts.items())}


def commonest_code(counts: dict[str, int], width: int) -> np.ndarray:
    """It stands in for a new category. A mean of the codes would be like no row in training."""
    packed = bytes.fromhex(max(sorted(counts), key=counts.__getitem__))
    return np.unpackbits(np.frombuffer(packed, np.uint8), count=width)
