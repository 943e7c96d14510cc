"""This module finds the groups of a table's 0/1 inputs in which no row has more than one 1."""

import numpy as np

from continual.data.schema.layout import Layout

NUMERIC = -1  # the group of an input that is not just 0 or 1


def exclusive_groups(layout: Layout, x: np.ndarray) -> np.ndarray:
    """Return the number of each input's group, or `NUMERIC` if it has none.

    A choice's inputs are always in one group. Bits, flags and choices share one where they exclude
    each other in these rows, as the columns of a category do that was one-hot in the file already.

    Args:
        layout: the table's layout. Any inputs beyond it are a text's embedding.
        x: the rows, as a model's inputs. There may be none.
    """
    spans = [
        slice(inputs.start, inputs.start + inputs.width)
        for inputs in layout.inputs
        if inputs.form != "rank"
    ]
    spans = [span for span in spans if np.isin(x[:, span], (0, 1)).all()]
    groups = np.full(x.shape[1], NUMERIC, np.int64)
    used = []
    for span in spans:
        groups[span] = span.start
        if x[:, span].any():
            used.append(span)
    is_set = [x[:, span].sum(1) > 0 for span in used]
    runs = _complete_runs(is_set)
    others = set(range(len(used))).difference(*runs)
    for members in runs + _first_fit(is_set, sorted(others)):
        for member in members:
            groups[used[member]] = used[min(members)].start
    return groups


def _complete_runs(is_set: list[np.ndarray]) -> list[list[int]]:
    """Return the runs of neighbouring columns of which every row sets exactly one.

    These go first, since a column may also happen to exclude some of another category's.
    """
    runs, first, covered = [], 0, np.zeros(1, bool)
    for last, rows in enumerate(is_set):
        while (covered & rows).any():
            covered, first = covered & ~is_set[first], first + 1
        covered = covered | rows
        if covered.all():
            runs.append(list(range(first, last + 1)))
            covered, first = np.zeros_like(covered), last + 1
    return runs


def _first_fit(is_set: list[np.ndarray], columns: list[int]) -> list[list[int]]:
    """Return groups in which each column, the commonest first, joins the first that it excludes."""
    groups: list[list[int]] = []
    covered: list[np.ndarray] = []
    for column in sorted(columns, key=lambda column: -is_set[column].sum()):
        for members, rows in zip(groups, covered, strict=True):
            if not (rows & is_set[column]).any():
                members.append(column)
                rows |= is_set[column]
                break
        else:
            groups.append([column])
            covered.append(is_set[column].copy())
    return groups
