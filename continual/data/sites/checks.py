"""Slips that show only when one entry of a site is set beside the others."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from continual.data.names import listed, loosely
from continual.data.types import Dataset
from faircfl.core.errors import UserError
from faircfl.core.notes import Note, warning

_FEWEST_VALUES = 10
# Pounds for kilograms are 2.2 times off. That little counts only if the values lie apart too.
_RATIO_IF_APART = 2
_RATIO = 10


class Spellings:
    """How the entries so far spell each class and group."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, str], dict[str, str]] = {}

    def add(self, where: str, dataset: Dataset) -> None:
        """Refuse `Sepsis` after `sepsis`. As within a table, the classes "A" and "a" may differ."""
        splits = (dataset.train, dataset.validation, dataset.test)
        groups = {name for s in splits if s.group is not None for name in np.unique(s.group)}
        names = [("class", name) for name in dataset.classes if len(name) > 1]
        names += [("group", str(name)) for name in sorted(groups)]
        for role, name in names:
            earlier = self._seen.get((role, loosely(name)))
            if earlier and name not in earlier:
                other, place = next(iter(earlier.items()))
                raise UserError(
                    f"{where}: the {role} {name!r} looks like {other!r} in {place}. Spell them the "
                    "same, or set data.exact_names=true to keep them apart."
                )
        for role, name in names:
            self._seen.setdefault((role, loosely(name)), {}).setdefault(name, where)


class _Size(NamedTuple):
    """The quartiles of a column's values, without signs and zeros."""

    median: float
    low: float
    high: float


def unit_warnings(datasets: Mapping[str, Dataset]) -> Iterator[tuple[str, Note]]:
    """Each entry with columns whose size is far from that in the middle entry, and a warning."""
    sizes: dict[str, dict[str, _Size]] = {}
    for where, dataset in datasets.items():
        for column, size in _sizes(dataset):
            sizes.setdefault(column, {})[where] = size
    odd: dict[str, list[str]] = {}
    for column, found in sizes.items():
        ranked = sorted(found, key=found.__getitem__)
        # Of two in the middle, the earlier sets the standard.
        middle = ranked[(len(ranked) - 1) // 2 : len(ranked) // 2 + 1]
        usual = min(middle, key=list(found).index)
        for where, size in found.items():
            small, large = sorted((size, found[usual]))
            if large.median >= small.median * (
                _RATIO_IF_APART if small.high < large.low else _RATIO
            ):
                typical = f"{size.median:.3g} here and {found[usual].median:.3g} in {usual}"
                odd.setdefault(where, []).append(f"{listed([column])} is about {typical}")
    for where, remarks in odd.items():
        more = f"; {len(remarks) - 5} more columns differ" if len(remarks) > 5 else ""
        yield where, warning(f"{'; '.join(remarks[:5])}{more}. Check that the units are the same.")


def _sizes(dataset: Dataset) -> Iterator[tuple[str, _Size]]:
    spec, splits = dataset.spec, (dataset.train, dataset.validation, dataset.test)
    for i in spec.scaled if spec.columns else ():
        if re.search(r"\[\d+]$", spec.columns[i]):  # part of an embedding, which has no unit
            continue
        values = np.abs(np.concatenate([split.x[:, i] for split in splits]))
        values = values[values > 0]
        # A column that is constant in an entry, such as its month, measures nothing.
        if len(values) >= _FEWEST_VALUES and values.min() < values.max():
            yield spec.columns[i], _Size(*np.quantile(values, (0.5, 0.25, 0.75)).tolist())
