"""Experience replay: every batch is joined by as many stored raw samples of earlier tasks."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from continual.methods.base import Job, Setup
from continual.methods.gem import samples_to_keep
from continual.methods.gradient import GradientMethod, TrainingContext
from continual.methods.network import Network
from continual.models.base import Classifier
from continual.state import State
from faircfl.config.fields import Count


@dataclass(frozen=True)
class FedAvgEr(GradientMethod):
    memory_size: Count = 100  # raw samples that a client keeps of each task

    def loss(self, model: Classifier, x: Tensor, y: Tensor, context: TrainingContext) -> Tensor:
        if not (earlier := context.once(_earlier_samples)):
            return super().loss(model, x, y, context)
        rows = torch.from_numpy(context.rng.integers(len(earlier[0]), size=len(y))).to(x.device)
        old_x, old_y, old_masks = (tensor[rows] for tensor in earlier)
        masks = torch.cat([context.mask.expand(len(y), -1), old_masks])
        # One pass, so that batch norm sees old and new classes together.
        scores = model(torch.cat([x, old_x])).float()
        return nn.functional.cross_entropy(scores + masks, torch.cat([y, old_y]))

    def remember(self, setup: Setup, job: Job, network: Network, weights: Tensor) -> State:
        kept = job.state.arrays
        if job.task in kept.get("task", ()):
            return job.state
        x, y = samples_to_keep(setup, job, self.memory_size)
        new = {
            "x": x,
            "y": y,
            "task": np.full(len(y), job.task),
            "classes": np.tile(np.isin(range(setup.capacity), job.classes), (len(y), 1)),
        }
        return State({name: np.concatenate([kept.get(name, a[:0]), a]) for name, a in new.items()})


def _earlier_samples(context: TrainingContext) -> list[Tensor]:
    """Inputs, labels and each one's mask, or nothing in a client's first task."""
    kept, job = context.job.state.arrays, context.job
    if not kept or not (rows := kept["task"] != job.task).any():
        return []
    x, y, classes = (
        torch.from_numpy(kept[name][rows]).to(job.x.device) for name in ("x", "y", "classes")
    )
    others = -torch.inf if context.setup.kind == "task" else context.mask
    return [x, y, torch.where(classes, 0.0, others)]
