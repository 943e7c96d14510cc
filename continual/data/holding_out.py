"""This module sets the clients of `scenario.held_out` apart, so that only scoring sees them.

A reader that learns anything from its rows, such as a column's quantiles, must take those clients
out first. It asks `held_out_names`, since `load` has no argument for them. From any other reader's
data set, `without_held_out` takes them afterwards.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

import numpy as np

from continual.data.names import listed, natural_key
from continual.data.samples import Samples
from continual.data.splitting import take_rows
from continual.data.types import Dataset, HeldOutClient
from faircfl.core.errors import UserError

_NAMES = ContextVar[Sequence[str]]("held_out", default=())


@contextmanager
def holding_out(names: Sequence[str]) -> Iterator[None]:
    """Tell the readers inside the block which clients are held out."""
    token = _NAMES.set(names)
    try:
        yield
    finally:
        _NAMES.reset(token)


def held_out_names() -> Sequence[str]:
    return _NAMES.get()


def check_held_out(names: Sequence[str], clients: Collection[str]) -> None:
    """Refuse to hold out a client that the data does not name, or all that it does."""
    if not clients:
        raise UserError(
            "scenario.held_out needs data that names its clients, through data.client or "
            "data=sites. Simulated clients share their test samples already."
        )
    if unknown := [name for name in names if name not in clients]:
        raise UserError(
            f"scenario.held_out has {unknown[0][:60]!r}, which is not among the data's clients: "
            f"{listed(sorted(clients, key=natural_key))}."
        )
    if set(names) == set(clients):
        raise UserError("scenario.held_out has every client, so nobody would train. Keep one in.")


def held_out_client(name: str, pieces: Sequence[Samples]) -> HeldOutClient:
    """Return a client with all of these samples, each piece of which has its own classes."""
    x = np.concatenate([piece.rows.x for piece in pieces])
    labels = np.concatenate([np.array(piece.classes)[piece.rows.y] for piece in pieces])
    warnings = dict.fromkeys(note for piece in pieces for note in piece.notes if note.is_warning)
    notes = (replace(note, text=f"{name}, which is held out: {note.text}") for note in warnings)
    return HeldOutClient(name, x, labels, tuple(notes))


def with_held_out(dataset: Dataset, samples: Mapping[str, Sequence[Samples]]) -> Dataset:
    """Return the data set with these held-out clients, whose samples are given by their names."""
    clients = tuple(held_out_client(name, pieces) for name, pieces in samples.items())
    notes = (note for client in clients for note in client.notes)
    return replace(dataset, held_out=clients, notes=(*dataset.notes, *notes))


def without_held_out(dataset: Dataset, names: Sequence[str]) -> Dataset:
    """Return the data set with these clients' rows moved from its splits into `held_out`."""
    splits = (dataset.train, dataset.validation, dataset.test)
    owned = [(split, split.client) for split in splits if split.client is not None]
    check_held_out(names, {name for _, owners in owned for name in owners.tolist()})
    samples = {}
    for name in names:
        own = (take_rows(split, np.flatnonzero(owners == name)) for split, owners in owned)
        samples[name] = [Samples(dataset.spec, dataset.classes, rows) for rows in own]
    train, validation, test = (
        take_rows(split, np.flatnonzero(~np.isin(owners, names))) for split, owners in owned
    )
    return with_held_out(replace(dataset, train=train, validation=validation, test=test), samples)
