"""This module finds a class or group that two entries spell differently."""

from collections.abc import Collection, Iterable

import numpy as np

from continual.data.names import spelling_key
from continual.data.types import Dataset
from faircfl.core.errors import UserError


class Spellings:
    """This class remembers how the entries so far spell each class and group."""

    def __init__(self) -> None:
        # For each role and loose name: its exact spellings, each with the first entry to use it.
        self._seen: dict[tuple[str, str], dict[str, str]] = {}

    def add(self, where: str, dataset: Dataset) -> None:
        """Remember an entry's names, and refuse one such as `Sepsis` after an earlier `sepsis`.

        Args:
            where: what messages call the entry.
            dataset: its data.
        """
        # As within a table, the classes "A" and "a" may differ.
        names = [("class", name) for name in dataset.classes if len(name) > 1]
        names += [("group", name) for name in _group_names(dataset)]
        for role, name in names:
            earlier = self._seen.get((role, spelling_key(name)))
            if earlier and name not in earlier:
                spelling, entry = next(iter(earlier.items()))
                raise UserError(
                    f"{where}: the {role} {name!r} looks like {spelling!r} in {entry}. Spell them "
                    "the same, or set data.exact_names=true to keep them apart."
                )
        for role, name in names:
            self._seen.setdefault((role, spelling_key(name)), {}).setdefault(name, where)


def refuse_other_spellings(where: str, labels: Iterable[str], known: Collection[str]) -> None:
    """Refuse a held-out site's label that the sites which train spell differently."""
    by_key = {spelling_key(name): name for name in known if len(name) > 1}
    for name in labels:
        if name not in known and (usual := by_key.get(spelling_key(name))):
            raise UserError(
                f"{where}: the class {name!r} looks like the other sites' {usual!r}. Spell them "
                "the same, or set data.exact_names=true to keep them apart."
            )


def _group_names(dataset: Dataset) -> list[str]:
    names: set[str] = set()
    for split in (dataset.train, dataset.validation, dataset.test):
        if split.group is not None:
            names.update(np.unique(split.group))
    return [str(name) for name in sorted(names)]
