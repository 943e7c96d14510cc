"""The server's training of the classifier on kept generators' samples."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F

from continual.methods.base import Setup
from continual.methods.fedcil.acgan import autocast, unloaded
from continual.models.base import Classifier
from continual.runtime import optimisers
from continual.state import Arrays, load_weights, weights_of

WARM_UP = 0.1  # of the steps: a fresh Adam's first ones are large whatever the gradient


def consolidated(
    setup: Setup,
    weights: Arrays,
    batches: Sequence[tuple[Tensor, Tensor]],
    peak: float,
    decay: float,
) -> Arrays:
    """A step on each batch. The rate ends at nothing, so that every round ends settled."""
    critic = unloaded(setup, lambda: Classifier(setup.architecture, setup.spec, setup.capacity + 1))
    load_weights(critic, weights)
    optimiser = optimisers.Adam(critic.parameters(), weight_decay=decay, fused=True)
    steps = len(batches)
    for step, (samples, labels) in enumerate(batches):
        share = min((step + 1) / (WARM_UP * steps), (1 - step / steps) / (1 - WARM_UP), 1)
        optimiser.param_groups[0]["lr"] = share * peak
        optimiser.zero_grad()
        with autocast(setup):
            scores = critic(samples)[:, :-1]
        F.cross_entropy(scores.float(), labels).backward()
        optimiser.step()
    return weights_of(critic)
