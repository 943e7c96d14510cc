"""This module puts each row of a table into training, validation or test, by a keyed hash.

A person is hashed by their id. Any other row is hashed by its contents, and by its number among
identical rows. So no row's split depends on any other row, or on how the file is written.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from continual.data.names import spelling_key
from continual.data.samples import TRAIN
from continual.data.splitting import take_rows
from continual.data.tables.cells import Cell, Column, as_name
from continual.data.tables.keyed_splits import keyed_draws, mixed, roles_of, row_units
from continual.data.tables.numbers import is_missing
from continual.data.tables.parsing import Parsed
from continual.data.tables.rows import LabelledRows
from continual.data.tables.rules import current_rules, current_secret_key
from continual.data.tables.small_splits import fill_empty_splits
from faircfl.core.errors import UserError


def row_digests(
    rows: LabelledRows, parsed: Mapping[str, Parsed], as_text: Mapping[str, Column]
) -> np.ndarray:
    """Return 64 bits for each row, which depend on its label, its roles and the given columns.

    The order of the columns does not matter, and neither does an empty cell, so that a schema can
    grow without moving any row.
    """
    digests = _hashes(rows.classes)[rows.split.y]
    if rows.split.task is not None:
        digests += _salted("\nperiod", _hashes(rows.tasks)[rows.split.task])
    roles = {f"\n{role}": rows.roles[role] for role in ("client", "text") if role in rows.roles}
    for key, column in {**roles, **as_text}.items():
        hashes = _salted(key, _hashes(map(as_name, column.values)))
        hashes[[is_missing(cell) for cell in column.values]] = 0
        digests += hashes[column.codes]
    for key, (values, names) in parsed.items():
        is_filled = ~np.isnan(values)
        filled = values[is_filled] + np.float32(0)  # -0 becomes 0
        bits = (
            _hashes(map(spelling_key, names))[filled.astype(int)] if names else filled.view("<u4")
        )
        digests[is_filled] += _salted(key, bits.astype(np.uint64))
    return digests


def digest_of(digests: np.ndarray) -> str:
    """Return one digest for some rows, whatever their order."""
    return hashlib.sha256(np.sort(digests).astype("<u8").tobytes()).hexdigest()[:16]


def split_roles(
    rows: LabelledRows, digests: np.ndarray, person: Column | None, seed: int
) -> np.ndarray:
    """Return the split of each row, as `Samples.roles` has it.

    Args:
        rows: the table.
        digests: its `row_digests`.
        person: the column whose rows stay together, if there is one.
        seed: the run's seed. It gives the key, except at a real site that keeps its own.
    """
    if rows.given is not None:
        return _around_given_roles(rows, rows.given, digests, person, seed)
    units = units_of(digests, person)
    draws = keyed_draws(units, seed)
    roles = roles_of(draws)
    if current_rules().is_private_site:  # whether a split is empty depends on the other rows
        return roles
    # A person who was moved in one of a site's files would not be moved in the others.
    if current_secret_key() is None and not (person and rows.is_site_entry):
        fill_empty_splits(rows.split, units, draws, roles)
    elif not (roles == TRAIN).any():  # a period must have something to learn
        roles[units == units[draws.argmax()]] = TRAIN
    return roles


def _around_given_roles(
    rows: LabelledRows, given: np.ndarray, digests: np.ndarray, person: Column | None, seed: int
) -> np.ndarray:
    """Return the user's splits, with any that is not among them cut from the training rows."""
    pool = np.flatnonzero(given == TRAIN)
    if not len(pool):
        raise UserError(f"{rows.file} has no training rows. Add some.")
    if person is not None:
        _refuse_person_in_two_splits(person, units_of(digests, person), given)
    training = replace(rows, split=take_rows(rows.split, pool), given=None)
    cut = split_roles(training, digests[pool], person and person.take(pool), seed)
    roles = given.copy()
    roles[pool] = np.where(np.isin(cut, given), TRAIN, cut)
    return roles


def _refuse_person_in_two_splits(person: Column, units: np.ndarray, roles: np.ndarray) -> None:
    """Such a person would flatter the scores, and under privacy spend more than one budget."""
    _, first_rows, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    if (strays := np.flatnonzero(roles != roles[first_rows][unit_of_row])).size:
        raise person.error(
            person.values[person.codes[strays[0]]],
            "is a person with rows in two of the given splits. Keep each person in one, or if "
            "the column names no persons, drop it.",
        )


def units_of(digests: np.ndarray, person: Column | None) -> np.ndarray:
    """Return for each row a number that it shares with exactly the rows of its person.

    A row that names no person is a person of its own.
    """
    units = row_units(digests)
    if person is None:
        return units
    ids = _hashes(map(person_key, person.values))
    is_named = np.array([not is_missing(cell) for cell in person.values])
    return np.where(is_named[person.codes], ids[person.codes], units)


def person_key(cell: Cell) -> str:
    """Return what all spellings of an id have in common. A spreadsheet drops leading zeros."""
    return spelling_key(as_name(cell)).lstrip("0")


def _hashes(names: Iterable[str]) -> np.ndarray:
    digests = (hashlib.blake2s(name.encode(), digest_size=8).digest() for name in names)
    return np.frombuffer(b"".join(digests), "<u8").copy()


def _salted(column: str, bits: np.ndarray) -> np.ndarray:
    return mixed(bits + _hashes([column]))
