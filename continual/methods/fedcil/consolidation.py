"""This module trains the server's classifier on samples from the kept generators."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F

from continual.methods.base import Setup
from continual.methods.fedcil.acgan import autocast, blank_network
from continual.models.base import Classifier
from continual.runtime import optimisers
from continual.state import Arrays, load_weights, weights_of

# The rate rises over this share of the steps, because a fresh Adam's first steps are large
# whatever the gradient.
WARM_UP = 0.1


def consolidate(
    setup: Setup,
    weights: Arrays,
    batches: Sequence[tuple[Tensor, Tensor]],
    peak_rate: float,
    weight_decay: float,
) -> Arrays:
    """Return the critic's weights after a step of Adam on each batch's class loss.

    The learning rate rises to `peak_rate` and then falls to nothing, so that every round ends
    settled.
    """
    critic = blank_network(
        setup, lambda: Classifier(setup.architecture, setup.spec, setup.capacity + 1)
    )
    load_weights(critic, weights)
    optimiser = optimisers.Adam(critic.parameters(), weight_decay=weight_decay, fused=True)
    steps = len(batches)
    for step, (samples, labels) in enumerate(batches):
        share = min((step + 1) / (WARM_UP * steps), (1 - step / steps) / (1 - WARM_UP), 1)
        optimiser.param_groups[0]["lr"] = share * peak_rate
        optimiser.zero_grad()
        with autocast(setup):
            scores = critic(samples)[:, :-1]
        F.cross_entropy(scores.float(), labels).backward()
        optimiser.step()
    return weights_of(critic)
