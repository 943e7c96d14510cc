"""One AC-GAN update. It draws no random number and never waits for the device."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from continual.methods.base import Setup
from continual.methods.fedcil.acgan import AcGan, autocast, input_dtype, joined
from continual.models.flat_cast import FlatCast
from continual.runtime.adam import Adam

BETAS = (0.5, 0.99)


class Batch(NamedTuple):
    """With batch size B, the critic sees these blocks of B rows at once:

        fake | real | replay, if any | anchors, with c1 or c3 | twins, with c2 on a GPU

    Anchors are the global generator's samples for the fake rows' labels, and twins its samples
    for the real rows' labels. The weights already hold each loss's factor and its mean.
    """

    noise: Tensor
    x: Tensor  # all blocks but the fakes and the twins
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
        self._dtype = input_dtype(setup)
        self._critic, self._generator = (
            FlatCast(network) if setup.bfloat16 else network
            for network in (gan.critic, gan.generator)
        )
        self.optimisers = [
            Adam(network.parameters(), learning_rate, BETAS, weight_decay)
            for network in (self._critic, self._generator)
        ]
        # Twins need no gradient. A pass of their own spares a CPU that arithmetic, while a GPU
        # pays for each launch. With batch norm, they would change the other rows' scores.
        self._twins_join = setup.device.type != "cpu" and not any(
            isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in gan.critic.modules()
        )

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
            made = self._generator(batch.noise)
        if batch.starts is None:
            return made.to(self._dtype)
        return joined(self.setup, batch.starts, made.float())

    def _scores(self, *blocks: Tensor) -> Tensor:
        inputs = [block.to(self._dtype) for block in blocks]
        x = torch.cat(inputs) if len(inputs) > 1 else inputs[0]
        with autocast(self.setup):
            return self._critic(x).float()

    def _verdicts(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Log class probabilities, and the logit of being real."""
        classes, source = scores.split([self.setup.capacity, 1], dim=1)
        return classes.log_softmax(1), source.squeeze(1)

    def _critic_scores(self, batch: Batch, fake: Tensor) -> tuple[Tensor, Tensor | None]:
        """Those of the fakes and `batch.x`, and those of the twins."""
        if batch.twins is not None and self._twins_join:
            scores = self._scores(fake, batch.x, batch.twins)
            return scores[: -len(fake)], scores[-len(fake) :].detach()
        scores = self._scores(fake, batch.x)
        with torch.no_grad():
            return scores, None if batch.twins is None else self._scores(batch.twins)

    def _critic_loss(self, batch: Batch, fake: Tensor) -> tuple[Tensor, Tensor]:
        size = len(fake)
        scores, twin_scores = self._critic_scores(batch, fake)
        log_p, source = self._verdicts(scores)
        # The weight's sign says what a row is: -log sigmoid(s) if real, -log sigmoid(-s) if fake.
        source_loss = F.softplus(-batch.source_weight.sign() * source)
        loss = batch.class_weight @ F.nll_loss(log_p, batch.y, reduction="none")
        if self._adversarial:
            loss = batch.source_weight.abs() @ source_loss + loss
        anchors = log_p[-size:].detach()
        if batch.c1_weight is not None:
            loss = loss + batch.c1_weight @ _divergence(anchors, log_p[:size])
        if twin_scores is not None and batch.c2_weight is not None:
            twins, _ = self._verdicts(twin_scores)
            loss = loss + batch.c2_weight @ _divergence(twins, log_p[size : 2 * size])
        return loss, anchors

    def _generator_loss(self, batch: Batch, fake: Tensor, anchors: Tensor) -> Tensor:
        log_p, source = self._verdicts(self._scores(fake))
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
            made = alike / alike.sum(1, keepdim=True) @ fake.flatten(1).float()
            gap = made - batch.means.flatten(1)
            loss = loss + batch.matching_weight @ gap.square().mean(1)
        return loss


def _divergence(log_target: Tensor, log_p: Tensor) -> Tensor:
    """KL(target ‖ p) for each row."""
    return (log_target.exp() * (log_target - log_p)).sum(1)
