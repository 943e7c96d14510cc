"""This module measures how alike two clients' data is, for `similarity=data`.

A client's *mix* in a round is its `total`s by label, scaled to the length 1, so that the product
of two mixes is their cosine. A federation may have far more labels than any one client, so mixes
are kept as a table, with a row for each label of each client in each round:

    round    the round's number, by which the rows are sorted
    place    the client's position among that round's clients, by name
    slot     the label's number within that round
    weight   its entry of the mix

A label that only one client has in a round adds to no product, and has no row.
"""

from itertools import pairwise

import numpy as np
import pandas as pd

from fairness.arrays import Columns, Floats, Ints
from fairness.labels import ClassesMet


def label_mixes(outcomes: Columns, evaluations: Ints, places: Ints, met: ClassesMet) -> Columns:
    """Return the table of mixes of some rounds.

    Args:
        outcomes: a row for each class of each client in each round, as the engine has them.
        evaluations: for each of those, the number of the evaluation that it belongs to.
        places: for each evaluation, its client's position among the clients of its round.
        met: the classes of all earlier rounds. Those of these rounds are added to it.
    """
    labels = _label_codes(outcomes, met)
    width = labels.max(initial=0) + 1
    _, first, entries = np.unique(
        evaluations * width + labels, return_index=True, return_inverse=True
    )
    # Noise can make a total 0 or negative, though a logged label has at least one sample.
    totals = np.maximum(np.bincount(entries, outcomes["total"]), 1.0)
    owners, rounds = evaluations[first], outcomes["round"][first]
    weights = totals / np.sqrt(np.bincount(owners, totals**2))[owners]

    # A cell is all the entries of one label in one round.
    cells = rounds * width + labels[first]
    shared = np.flatnonzero(pd.Series(cells).duplicated(keep=False))
    shared = shared[np.argsort(cells[shared], kind="stable")]
    rounds, cell_codes = rounds[shared], pd.factorize(cells[shared])[0]
    return {
        "round": rounds,
        "place": places[owners[shared]],
        "slot": cell_codes - cell_codes[np.searchsorted(rounds, rounds)],
        "weight": weights[shared],
    }


def mixes_of_rounds(mixes: Columns, numbers: Ints, clients: int) -> Floats:
    """Return the mixes of the rounds with these `numbers`, as (rounds, clients, labels)."""
    starts, stops = np.searchsorted(mixes["round"], [numbers, numbers + 1])
    lengths = stops - starts
    rounds = np.repeat(np.arange(len(numbers)), lengths)
    rows = np.arange(len(rounds)) + (stops - np.cumsum(lengths))[rounds]
    slots = mixes["slot"][rows]
    dense = np.zeros((len(numbers), clients, slots.max(initial=-1) + 1))
    dense[rounds, mixes["place"][rows], slots] = mixes["weight"][rows]
    return dense


def mix_cosines(left: Floats, right: Floats) -> Floats:
    """Return the cosine of each mix of `left` with each of `right`, round by round."""
    held = left.any(axis=(0, 1))
    if not held.all():  # among many labels, most of the work would be on zeros
        left, right = left[..., held], right[..., held]
    return left @ np.swapaxes(right, -1, -2)


def _label_codes(outcomes: Columns, met: ClassesMet) -> Ints:
    """Number each outcome's label, such that a round's classes of one label have one number.

    A round's labels are those that the log suggests up to that round. Later rounds must have no
    say, or an audit would differ from the scores that the run saw.
    """
    order = np.argsort(outcomes["round"], kind="stable")
    rounds = outcomes["round"][order]
    new = order[outcomes["is_new"][order]]
    new_rounds = outcomes["round"][new]
    arrivals = [outcomes[key][new].tolist() for key in ("client", "class_task", "class")]
    codes = np.zeros(len(order), np.int64)
    # Labels can change only in a round in which a client meets a class.
    changes = np.union1d(new_rounds, rounds[:1])
    for first, after in pairwise([*changes.tolist(), rounds.max(initial=0) + 1]):
        arrived = slice(*np.searchsorted(new_rounds, [first, after]))
        met.add(zip(*(column[arrived] for column in arrivals), strict=True))
        rows = order[slice(*np.searchsorted(rounds, [first, after]))]
        class_codes, names = pd.factorize(outcomes["class"][rows])
        labels = np.array([met.labels[name] for name in names], dtype=object)
        codes[rows] = pd.factorize(labels)[0][class_codes]
    return codes
