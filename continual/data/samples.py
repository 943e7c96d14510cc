"""Samples as a reader finds them, and the last steps that all readers share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from continual.data.names import MAX_CLASSES, folded, listed
from continual.data.splitting import TEST_SHARE, VALIDATION_SHARE, split_rows, take
from continual.data.types import Dataset, Spec, Split
from faircfl.core.errors import UserError
from faircfl.core.notes import Note, warning

TRAIN, VALIDATION, TEST = range(3)
# What files, folders and arrays call the splits.
ROLES = {
    "train": TRAIN,
    "training": TRAIN,
    "validation": VALIDATION,
    "valid": VALIDATION,
    "val": VALIDATION,
    "test": TEST,
    "testing": TEST,
}
_UNUSED = -1


@dataclass(frozen=True)
class Samples:
    """All of a data set in one piece. Encoders work on this, so their cache suits every seed."""

    spec: Spec
    classes: tuple[str, ...]
    rows: Split
    roles: np.ndarray | None = None  # where the files say which split each row is in
    given: frozenset[int] = frozenset()  # the splits that the files give, even if empty
    texts: Sequence[str] | None = None
    tasks: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()

    def split(self, seed: int) -> Dataset:
        """Cut from the training rows whichever of validation and test the files do not give."""
        check_class_count(self.classes)
        roles = np.full(len(self.rows.y), TRAIN) if self.roles is None else self.roles.copy()
        pool = np.flatnonzero(roles == TRAIN)
        if not len(pool):
            raise UserError("The data has no training samples. Add some, or change data.path.")
        given, unused = set(self.given), []
        for role, name in ((VALIDATION, "validation"), (TEST, "test")):
            labels = self.rows.y[roles == role]
            if len(labels) and not np.isin(labels, self.rows.y[pool]).any():
                roles[roles == role] = _UNUSED
                given.discard(role)
                found = listed(self.classes[i] for i in np.unique(labels))
                unused.append(unlabelled_note(name, len(labels), f"no trained class, only {found}"))
        _, validation, test = split_rows(
            *self._groups(pool),
            seed,
            0 if VALIDATION in given else VALIDATION_SHARE,
            0 if TEST in given else TEST_SHARE,
        )
        roles[pool[validation]], roles[pool[test]] = VALIDATION, TEST
        leaked = self._leaked(roles)
        splits = [take(self.rows, np.flatnonzero((roles == role) & ~leaked)) for role in range(3)]
        remarks = self._remarks(splits[TRAIN], splits[TEST], int(leaked.sum()))
        notes = (*self.notes, *unused, *remarks)
        return Dataset(self.spec, self.classes, splits[0], splits[1], splits[2], self.tasks, notes)

    def _groups(self, pool: np.ndarray) -> tuple[np.ndarray, Sequence[str]]:
        """Each client gets test samples of each class in each task."""
        if self.rows.client is None and self.rows.task is None:
            return self.rows.y[pool], self.classes
        names = np.array(self.classes)[self.rows.y[pool]]
        for column in (self.rows.client, self.rows.task):
            if column is not None:
                names = names + "\n" + column[pool].astype(str)
        distinct, groups = np.unique(names, return_inverse=True)
        return groups, distinct.tolist()

    def _leaked(self, roles: np.ndarray) -> np.ndarray:
        if self.texts is None:
            return np.zeros(len(roles), dtype=bool)
        texts = [folded(text) for text in self.texts]
        trained = {texts[row] for row in np.flatnonzero(roles == TRAIN)} - {""}
        return (roles != TRAIN) & np.array([text in trained for text in texts])

    def _remarks(self, train: Split, test: Split, leaked: int) -> list[Note]:
        remarks = []
        if leaked:
            remarks.append(
                f"Dropped {leaked} validation and test texts that also occur in training."
            )
        if untrained := [self.classes[i] for i in np.setdiff1d(test.y, train.y)]:
            remarks.append(f"Classes left out for lack of training samples: {listed(untrained)}.")
        if untested := [self.classes[i] for i in np.setdiff1d(train.y, test.y)]:
            remarks.append(f"Classes with no test samples, and so no score: {listed(untested)}.")
        return [warning(remark) for remark in remarks]


def unlabelled_note(split: str, count: int, lack: str) -> Note:
    return warning(
        f"The {count:,} {split} samples have {lack}. They are left out, and a {split} "
        "split is cut from the training samples."
    )


def classes_note(classes: Sequence[str]) -> str:
    return f"Classes ({len(classes)}): {listed(classes)}."


def check_class_count(classes: Sequence[str]) -> None:
    if len(classes) > MAX_CLASSES:
        raise UserError(
            f"The data has {len(classes):,} classes ({listed(classes, 3)}), and the limit is "
            f"{MAX_CLASSES:,}. Check that the labels are classes, not ids or measurements."
        )
