"""This module measures, checks and merges the statistics that a gradient method sends.

A statistic is a mean over all of a class's samples in a task, or over the whole task. No smaller
cell can be asked for, so none is under a site's `min_count`.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from continual.methods.base import BadUpdate, Job, Setup, Update, require_like
from continual.state import Arrays, to_array
from faircfl.core.errors import UserError

COUNT, CLASSES = "count", "classes"
ROWS_AT_ONCE = 256

# A measure takes a batch of inputs, and returns means over that batch by name.
Measure = Callable[[Tensor], Mapping[str, Tensor]]


@torch.no_grad()
def blank_statistics(measure: Measure, setup: Setup, by_class: bool) -> Arrays:
    """Return the server's statistics before any round. Made-up samples tell their shapes.

    Raises:
        UserError: if `measure` does not return means over its batch, under names of its own.
    """
    dtype = torch.int64 if setup.spec.kind == "tokens" else torch.float32
    x = torch.ones(3, *setup.spec.shape, dtype=dtype, device=setup.device)
    shapes = _shapes(measure(x))
    if shapes != _shapes(measure(x[:2])):
        raise UserError(
            "the method's `statistics` must return means over the batch, as in "
            "`model.backbone(x).mean(0)`, but their shapes change with the number of samples"
        )
    rows = setup.capacity if by_class else 1
    blank = {name: np.zeros((rows, *shape), np.float32) for name, shape in shapes.items()}
    return blank | {COUNT: np.zeros(rows, np.float32)}


def _shapes(means: object) -> dict[str, torch.Size]:
    if not isinstance(means, Mapping) or not all(map(torch.is_tensor, means.values())):
        raise UserError("the method's `statistics` must return a dictionary of tensors")
    if taken := means.keys() & {COUNT, CLASSES}:
        raise UserError(f"the method's `statistics` may not use the name {min(taken)!r}")
    return {name: mean.shape for name, mean in means.items()}


@torch.no_grad()
def measured_statistics(measure: Measure, job: Job, by_class: bool) -> Arrays:
    """Return what a client sends: a row of each mean for each class that it holds, or just one."""
    row_of_sample = job.y if by_class else torch.zeros_like(job.y)
    rows, counts = row_of_sample.unique(return_counts=True)
    means = [_mean(measure, job.x, (row_of_sample == row).nonzero()[:, 0]) for row in rows]
    sent = {name: to_array(torch.stack([mean[name] for mean in means])) for name in means[0]}
    sent[COUNT] = to_array(counts.float())
    if by_class:
        sent[CLASSES] = to_array(rows.long())
    return sent


def _mean(measure: Measure, x: Tensor, samples: Tensor) -> dict[str, Tensor]:
    total: dict[str, Tensor] = {}
    for batch in samples.split(ROWS_AT_ONCE):
        for name, mean in measure(x[batch]).items():
            total[name] = total.get(name, 0) + mean.float() * (len(batch) / len(samples))
    return total


def check_statistics(sent: Arrays, held: Arrays, update: Update, by_class: bool) -> None:
    """Raise BadUpdate unless a client's statistics can join those `held` by the server."""
    if not held:
        require_like(sent, {})
        return
    rows = sent[CLASSES].size if by_class and CLASSES in sent else 1
    # A view takes no memory, however many rows the client claims.
    template = {name: np.broadcast_to(a[0], (rows, *a.shape[1:])) for name, a in held.items()}
    if by_class:
        template[CLASSES] = np.zeros(rows, np.int64)
    require_like(sent, template)
    if not rows or (sent[COUNT] < 1).any():
        raise BadUpdate("it sent statistics of no samples")
    if by_class and len(set(sent[CLASSES].tolist()) & set(update.classes)) != rows:
        raise BadUpdate("its statistics repeat a class, or are of one that its task lacks")


def merged_statistics(held: Arrays, sent: Sequence[Arrays], samples: Sequence[int]) -> Arrays:
    """Return the server's statistics, with each row that was sent replaced by its mean by samples.

    Earlier values of such a row are dropped, because they were measured with other weights.

    Args:
        held: the server's statistics as the round began.
        sent: each client's statistics.
        samples: each client's number of samples. Its counts only divide these among its classes,
            so that false counts cannot give it more weight in all.
    """
    if not held:
        return {}
    rows = [each.get(CLASSES, np.zeros(1, np.int64)) for each in sent]
    counts = [n * each[COUNT] / each[COUNT].sum() for each, n in zip(sent, samples, strict=True)]
    totals = np.bincount(np.concatenate(rows), np.concatenate(counts), len(held[COUNT]))
    merged = {name: array.copy() for name, array in held.items() if name != COUNT}
    for name, array in merged.items():
        array[totals > 0] = 0
        for each, own_rows, own_counts in zip(sent, rows, counts, strict=True):
            shares = (own_counts / totals[own_rows]).astype(np.float32)
            array[own_rows] += np.einsum("r,r...->r...", shares, each[name])
    return merged | {COUNT: np.where(totals > 0, totals, held[COUNT]).astype(np.float32)}
