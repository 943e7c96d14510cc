"""This module draws a task's training release from its account: first counts, and then sums."""

import numpy as np

from continual.data.scaling import public_scaling
from continual.data.scenario.parts import persons_of
from continual.data.types import Spec, Task
from continual.privacy import shares
from continual.privacy.accounts import Account
from continual.privacy.counts import NoisyCounts, noisy_counts
from continual.privacy.noise import Noise
from continual.state import State


def released_counts(account: Account, task: Task) -> NoisyCounts:
    """Return the task's noisy numbers of training rows, in the order of the account's labels."""

    def draw(noise: Noise) -> State:
        y, persons = _labels_of(account, task), persons_of(task, "train")
        return noisy_counts(y, persons, len(account.labels), account.rho, noise).pack()

    return NoisyCounts.of(account.release("train", "counts", shares.COUNTS, draw))


def released_sums(account: Account, task: Task, spec: Spec) -> State:
    """Return the task's packed `NoisySums`, whose labels are numbered as the account's are."""
    from continual.privacy.sums import noisy_sums  # it loads torch, which a roll call does without

    counts = released_counts(account, task)

    def draw(noise: Noise) -> State:
        x = np.concatenate([part.inputs("train", public_scaling(spec)) for part in task])
        y, persons = _labels_of(account, task), persons_of(task, "train")
        return noisy_sums(spec, x, y, persons, counts, account.rho, noise).pack()

    return account.release("train", "sums", 1 - shares.COUNTS, draw)


def _labels_of(account: Account, task: Task) -> np.ndarray:
    """Return each training row's label as its place in the account's, or -1 if it has none."""
    places = {label: place for place, label in enumerate(account.labels)}
    numbers = [places.get(part.label, -1) for part in task]
    return np.repeat(numbers, [part.count("train") for part in task])
