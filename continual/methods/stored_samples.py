"""This module chooses the raw samples that a client keeps, for GEM and for experience replay."""

import numpy as np
import torch

from continual.methods.base import Job, Setup
from continual.runtime.seeding import numpy_generator
from continual.state import to_array


def samples_to_keep(setup: Setup, job: Job, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `count` inputs and labels of the client's current task, balanced by class."""
    generator = numpy_generator(setup.seed, "memory", job.round, job.client)
    rows = torch.tensor(balanced_rows(generator, to_array(job.y), count), device=setup.device)
    return to_array(job.x[rows]), to_array(job.y[rows])


def balanced_rows(generator: np.random.Generator, labels: np.ndarray, count: int) -> np.ndarray:
    """Return the numbers of up to `count` random rows, taken from the classes in turn."""
    rank_in_class = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        members = labels == label
        rank_in_class[members] = generator.permutation(int(members.sum()))
    return np.argsort(rank_in_class, kind="stable")[:count]
