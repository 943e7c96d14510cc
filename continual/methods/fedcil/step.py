"""This module holds one AC-GAN update, which draws no random number and never waits for a device.

That is what lets a step be captured as a CUDA graph.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from continual.methods.base import Setup
from continual.methods.fedcil.acgan import AcGan, add_residuals, autocast, input_dtype
from continual.models.flat_cast import FlatCast
from continual.runtime.adam import Adam

BETAS = (0.5, 0.99)  # Adam's, as published


class Batch(NamedTuple):
    """A batch is all that one step reads.

    With batch size B, the critic sees these blocks of B rows at once:

        fake | real | replay, if any | anchors, with c1 or c3 | twins, with c2 on a GPU

    Anchors are the global generator's samples for the fake rows' labels, and twins are its samples
    for the real rows' labels. A row's weight in a loss already holds that loss's factor and the
    division that makes a mean. The fields of a loss that is off are None.

    Attributes:
        noise: the generator's input for each fake row.
        x: the samples of all blocks but the fakes and the twins.
        y: the labels of the fakes, and then those of `x`.
        class_weight: the weight of each row of `y` in the class loss.
        source_weight: its weight in the loss of real against fake, negative for a fake row.
        c1_weight: each fake row's weight in KL(p(anchor) ‖ p(fake)).
        twins: a twin for each real row.
        c2_weight: each real row's weight in KL(p(twin) ‖ p(real)).
        means: for each fake row, what the mean sample of its group should be.
        groups: a number for each fake row's group, which is a class or the copies of one sample.
        matching_weight: each fake row's weight in the loss that pulls its group to that mean.
        starts: what a residual generator adds to, as `add_residuals` takes it.
    """

    noise: Tensor
    x: Tensor
    y: Tensor
    class_weight: Tensor
    source_weight: Tensor
    c1_weight: Tensor | None
    twins: Tensor | None
    c2_weight: Tensor | None
    means: Tensor | None
    groups: Tensor | None
    matching_weight: Tensor | None
    starts: Tensor | None


class Trainer:
    """A trainer is a GAN with its two optimisers. Unless `adversarial`, only the classifier learns.

    Attributes:
        total_loss: the sum of the critic's losses over the steps so far, on the device.
        optimisers: the critic's and the generator's.
        twins_in_same_pass: whether the critic scores the twins together with the other blocks.
    """

    def __init__(
        self,
        setup: Setup,
        gan: AcGan,
        learning_rate: float,
        weight_decay: float,
        adversarial: bool,
    ) -> None:
        self.setup, self.gan, self._adversarial = setup, gan, adversarial
        self.total_loss = torch.zeros((), device=setup.device)
        self._dtype = input_dtype(setup)
        self._critic = FlatCast(gan.critic) if setup.bfloat16 else gan.critic
        self._generator = FlatCast(gan.generator) if setup.bfloat16 else gan.generator
        self.optimisers = [
            Adam(network.parameters(), learning_rate, BETAS, weight_decay)
            for network in (self._critic, self._generator)
        ]
        # Twins need no gradient. A pass of their own spares a CPU that arithmetic, while a GPU
        # pays for each launch. With batch norm, they would change the other rows' scores.
        self.twins_in_same_pass = setup.device.type != "cpu" and not any(
            isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in gan.critic.modules()
        )

    def step(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Update the critic and then the generator, on the same fakes, and return their losses."""
        critic_optimiser, generator_optimiser = self.optimisers
        fake = self.fakes(batch)
        critic_loss, anchors = self._critic_loss(batch, fake.detach())
        critic_optimiser.minimise(critic_loss)
        self.total_loss.add_(critic_loss.detach())
        if not self._adversarial:
            return critic_loss.detach(), torch.zeros_like(critic_loss)
        generator_loss = self._generator_loss(batch, fake, anchors)
        generator_optimiser.minimise(generator_loss)
        return critic_loss.detach(), generator_loss.detach()

    def fakes(self, batch: Batch) -> Tensor:
        """Return the generator's samples for the batch's fake rows."""
        if batch.starts is not None and not self._adversarial:
            return add_residuals(self.setup, batch.starts, 0)
        with autocast(self.setup):
            made = self._generator(batch.noise)
        if batch.starts is None:
            return made.to(self._dtype)
        return add_residuals(self.setup, batch.starts, made.float())

    def _scores(self, *blocks: Tensor) -> Tensor:
        """Return the critic's outputs for these blocks of samples, from one pass."""
        inputs = [block.to(self._dtype) for block in blocks]
        x = torch.cat(inputs) if len(inputs) > 1 else inputs[0]
        with autocast(self.setup):
            return self._critic(x).float()

    def _split_scores(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log probabilities of the classes, and the logit of being real."""
        classes, source = scores.split([self.setup.capacity, 1], dim=1)
        return classes.log_softmax(1), source.squeeze(1)

    def _critic_scores(self, batch: Batch, fake: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the critic's outputs for the fakes and `batch.x`, and those for any twins."""
        if batch.twins is not None and self.twins_in_same_pass:
            scores = self._scores(fake, batch.x, batch.twins)
            return scores[: -len(fake)], scores[-len(fake) :].detach()
        scores = self._scores(fake, batch.x)
        if batch.twins is None:
            return scores, None
        with torch.no_grad():
            return scores, self._scores(batch.twins)

    def _critic_loss(self, batch: Batch, fake: Tensor) -> tuple[Tensor, Tensor]:
        """Return the critic's loss, and the anchors' log probabilities, which are c1's target."""
        size = len(fake)
        scores, twin_scores = self._critic_scores(batch, fake)
        log_p, source = self._split_scores(scores)
        # The weight's sign says what a row is: -log sigmoid(s) if real, -log sigmoid(-s) if fake.
        source_loss = F.softplus(-batch.source_weight.sign() * source)
        loss = batch.class_weight @ F.nll_loss(log_p, batch.y, reduction="none")
        if self._adversarial:
            loss = batch.source_weight.abs() @ source_loss + loss
        anchors = log_p[-size:].detach()
        if batch.c1_weight is not None:
            loss = loss + batch.c1_weight @ _kl_divergence(anchors, log_p[:size])
        if twin_scores is not None and batch.c2_weight is not None:
            twins, _ = self._split_scores(twin_scores)
            loss = loss + batch.c2_weight @ _kl_divergence(twins, log_p[size : 2 * size])
        return loss, anchors

    def _generator_loss(self, batch: Batch, fake: Tensor, anchors: Tensor) -> Tensor:
        """Return the generator's loss: to pass as real, to show its class, c1, and matching."""
        log_p, source = self._split_scores(self._scores(fake))
        loss = F.softplus(-source).mean()
        # A mixture's sample has its class already. This loss would only drive it from the border.
        if batch.starts is None:
            loss = loss + F.nll_loss(log_p, batch.y[: len(fake)])
        if batch.c1_weight is not None:
            loss = loss + batch.c1_weight @ _kl_divergence(anchors, log_p)
        if (
            batch.means is not None
            and batch.groups is not None
            and batch.matching_weight is not None
        ):
            same_group = (batch.groups[:, None] == batch.groups).float()
            group_means = same_group / same_group.sum(1, keepdim=True) @ fake.flatten(1).float()
            gap = group_means - batch.means.flatten(1)
            loss = loss + batch.matching_weight @ gap.square().mean(1)
        return loss


def _kl_divergence(log_target: Tensor, log_p: Tensor) -> Tensor:
    """Return KL(target ‖ p) for each row of log probabilities."""
    return (log_target.exp() * (log_target - log_p)).sum(1)
