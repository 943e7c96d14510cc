"""One AC-GAN update. It draws no random number and never waits for the device."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from continual.adam import Adam
from continual.methods.base import Setup
from continual.methods.fedcil.acgan import AcGan, autocast, joined

BETAS = (0.5, 0.99)


class Batch(NamedTuple):
    """With batch size B, the critic sees these blocks of B rows at once:

        fake | real | replay, if any | anchors, with c1 or c3

    Anchors are the global generator's samples for the fake rows' labels, and twins its samples
    for the real rows' labels. The weights already hold each loss's factor and its mean.
    """

    noise: Tensor
    x: Tensor  # all blocks but the first
    y: Tensor
    class_weight: Tensor
    source_weight: Tensor
    c1_weight: Tensor | None
    twins: Tensor | None
    c2_weight: Tensor | None
    means: Tensor | None  # what the mean sample of each fake row's group should be
    groups: Tensor | None  # a class, or the rows that copy one sample
    matching_weight: Tensor | None
    starts: Tensor | None = None  # what a residual generator adds to; see `joined`


class Trainer:
    """A GAN with its two optimisers. Unless `adversarial`, only the classifier learns."""

    def __init__(
        self,
        setup: Setup,
        gan: AcGan,
        learning_rate: float,
        weight_decay: float,
        adversarial: bool = True,
    ) -> None:
        self.setup, self.gan, self._adversarial = setup, gan, adversarial
        self.total_loss = torch.zeros((), device=setup.device)  # the critic's, over the steps
        self.optimisers = [
            Adam(network.parameters(), learning_rate, BETAS, weight_decay)
            for network in (gan.critic, gan.generator)
        ]

    def step(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Update the critic, then the generator, on one fake batch. Returns their losses."""
        critic_optimiser, generator_optimiser = self.optimisers
        fake = self._fakes(batch)
        critic_loss, anchors = self._critic_loss(batch, fake.detach())
        critic_optimiser.minimise(critic_loss)
        self.total_loss.add_(critic_loss.detach())
        if not self._adversarial:
            return critic_loss.detach(), torch.zeros_like(critic_loss)
        generator_loss = self._generator_loss(batch, fake, anchors)
        generator_optimiser.minimise(generator_loss)
        return critic_loss.detach(), generator_loss.detach()

    def _fakes(self, batch: Batch) -> Tensor:
        if batch.starts is not None and not self._adversarial:
            return joined(self.setup, batch.starts, 0)
        with autocast(self.setup):
            made = self.gan.generator(batch.noise).float()
        return made if batch.starts is None else joined(self.setup, batch.starts, made)

    def _judge(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Log class probabilities, and the logit of being real."""
        with autocast(self.setup):
            scores = self.gan.critic(x)
        classes, source = scores.float().split([self.setup.capacity, 1], dim=1)
        return classes.log_softmax(1), source.squeeze(1)

    def _critic_loss(self, batch: Batch, fake: Tensor) -> tuple[Tensor, Tensor]:
        size = len(fake)
        log_p, source = self._judge(torch.cat([fake, batch.x]))
        # The weight's sign says what a row is: -log sigmoid(s) if real, -log sigmoid(-s) if fake.
        source_loss = F.softplus(-batch.source_weight.sign() * source)
        loss = batch.class_weight @ F.nll_loss(log_p, batch.y, reduction="none")
        if self._adversarial:
            loss = batch.source_weight.abs() @ source_loss + loss
        anchors = log_p[-size:].detach()
        if batch.c1_weight is not None:
            loss = loss + batch.c1_weight @ _divergence(anchors, log_p[:size])
        if batch.twins is not None and batch.c2_weight is not None:
            with torch.no_grad():
                twins, _ = self._judge(batch.twins)
            loss = loss + batch.c2_weight @ _divergence(twins, log_p[size : 2 * size])
        return loss, anchors

    def _generator_loss(self, batch: Batch, fake: Tensor, anchors: Tensor) -> Tensor:
        log_p, source = self._judge(fake)
        loss = F.softplus(-source).mean()
        # A mixture's sample has its class already. This loss would only drive it from the border.
        if batch.starts is None:
            loss = loss + F.nll_loss(log_p, batch.y[: len(fake)])
        if batch.c1_weight is not None:
            loss = loss + batch.c1_weight @ _divergence(anchors, log_p)
        if (
            batch.means is not None
            and batch.groups is not None
            and batch.matching_weight is not None
        ):
            alike = (batch.groups[:, None] == batch.groups).float()
            gap = alike / alike.sum(1, keepdim=True) @ fake.flatten(1) - batch.means.flatten(1)
            loss = loss + batch.matching_weight @ gap.square().mean(1)
        return loss


def _divergence(log_target: Tensor, log_p: Tensor) -> Tensor:
    """KL(target ‖ p) for each row."""
    return (log_target.exp() * (log_target - log_p)).sum(1)
