"""This module is FedCIL's client step, written plainly: eager float32, and a pass for every term.

This is the yardstick for speed, and the reference that the tuned step's losses and gradients
are tested against. It shares the networks with the product, and nothing else.
"""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, RandomSampler, TensorDataset

from continual.methods.base import Job, Setup
from continual.methods.fedcil import FedCIL
from continual.methods.fedcil.acgan import AcGan
from continual.methods.fedcil.averaged import state_for_task
from continual.runtime.seeding import torch_generator
from continual.state import Arrays, load_weights, under, weights_of


class Draws(Protocol):
    """Draws supply everything random in a step. A test substitutes what the tuned step drew."""

    def real(self) -> tuple[Tensor, Tensor]:
        """Return a batch of real samples, and their labels."""

    def replay(self) -> tuple[Tensor, Tensor] | None:
        """Return a batch of generated samples to replay, and their labels, if there is any."""

    def fake_labels(self, real: Tensor, replayed: Tensor | None) -> Tensor:
        """Return the labels that the client's generator is asked for, from those two batches'."""

    def noise(self, labels: Tensor) -> Tensor:
        """Return a generator's input for each label."""

    def anchors(self, labels: Tensor) -> Tensor:
        """Return the global generator's samples of the fake labels, for the losses c1 and c3."""

    def twins(self, labels: Tensor) -> Tensor:
        """Return the global generator's samples of the real labels, for the loss c2."""

    def means(self, labels: Tensor) -> Tensor:
        """Return each label's mean sample, which the generator's own mean should match."""


class PlainClient:
    """A plain client trains one AC-GAN, a step at a time.

    Args:
        method: gives the learning rate and the losses' weights.
        gan: is trained in place.
        learnt: the classes that the global generator knows. Only they have consistency losses.
    """

    def __init__(self, method: FedCIL, gan: AcGan, learnt: Sequence[int]) -> None:
        self.method, self.gan = method, gan
        self.learnt = torch.tensor(learnt, device=next(gan.parameters()).device, dtype=torch.long)
        self.critic_adam, self.generator_adam = (
            torch.optim.Adam(
                network.parameters(),
                method.learning_rate,
                betas=(0.5, 0.99),
                weight_decay=method.weight_decay,
            )
            for network in (gan.critic, gan.generator)
        )

    def step(self, draws: Draws) -> tuple[Tensor, Tensor]:
        """Update the critic and then the generator, and return their two losses."""
        critic_loss, labels, target = self.update_critic(draws)
        return critic_loss, self.update_generator(draws, labels, target)

    def update_critic(self, draws: Draws) -> tuple[Tensor, Tensor, Tensor | None]:
        """Take one step on the critic's real, replayed, fake and consistency losses.

        Returns:
            The loss, the fake labels, and the class scores of their anchors if any were used.
        """
        method, generator = self.method, self.gan.generator
        x, y = draws.real()
        real_scores, real_source = self.judge(x)
        loss = acgan_loss(real_scores, real_source, y)
        replay = draws.replay()
        if replay is not None:
            replayed = acgan_loss(*self.judge(replay[0]), replay[1])
            loss = (1 - method.replay_weight) * loss + method.replay_weight * replayed

        labels = draws.fake_labels(y, replay[1] if replay else None)
        with torch.no_grad():
            fake = generator(draws.noise(labels))
        fake_scores, fake_source = self.judge(fake)
        loss = loss + F.binary_cross_entropy_with_logits(fake_source, torch.zeros_like(fake_source))
        loss = loss + method.fake_class_weight * F.cross_entropy(fake_scores, labels)

        target = None
        known = torch.isin(labels, self.learnt)
        if (method.c1 or method.c3) and known.any():
            anchor_scores = self.judge(draws.anchors(labels))[0][known]
            target = anchor_scores.detach()
            loss = loss + method.c1 * divergence(target, fake_scores[known])
            loss = loss + method.c3 * F.cross_entropy(anchor_scores, labels[known])
        known = torch.isin(y, self.learnt)
        if method.c2 and known.any():
            with torch.no_grad():
                twin_scores = self.judge(draws.twins(y))[0][known]
            loss = loss + method.c2 * divergence(twin_scores, real_scores[known])

        self.critic_adam.zero_grad()
        loss.backward()
        self.critic_adam.step()
        return loss.detach(), labels, target

    def update_generator(self, draws: Draws, labels: Tensor, target: Tensor | None) -> Tensor:
        """Take one step on the generator, with what `update_critic` returned. Return the loss."""
        method, generator = self.method, self.gan.generator
        fake = generator(draws.noise(labels))
        loss = acgan_loss(*self.judge(fake), labels)
        if method.c1 and target is not None:
            local_scores, _ = self.judge(generator(draws.noise(labels)))
            loss = loss + method.c1 * divergence(
                target, local_scores[torch.isin(labels, self.learnt)]
            )
        if method.matching:
            means = torch.stack([fake[labels == label].mean(0) for label in labels])
            loss = loss + method.matching * F.mse_loss(means, draws.means(labels))
        self.generator_adam.zero_grad()
        loss.backward()
        self.generator_adam.step()
        return loss.detach()

    def judge(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the critic's class scores, and its log odds that each sample is real."""
        scores = self.gan.critic(x)
        return scores[:, :-1], scores[:, -1]


def acgan_loss(scores: Tensor, source: Tensor, labels: Tensor) -> Tensor:
    """Return the loss for samples that should be judged real, and as of their labels."""
    real = F.binary_cross_entropy_with_logits(source, torch.ones_like(source))
    return real + F.cross_entropy(scores, labels)


def divergence(target_scores: Tensor, scores: Tensor) -> Tensor:
    """Return KL(target ‖ other) between the distributions that two sets of class scores give."""
    return F.kl_div(scores.log_softmax(1), target_scores.softmax(1), reduction="batchmean")


class FreshDraws:
    """Fresh draws take real batches from a DataLoader, and generate new samples for every use."""

    def __init__(self, method: FedCIL, setup: Setup, job: Job, gan: AcGan) -> None:
        self._method, self._setup = method, setup
        self._size = method.noise_format(setup).size
        self._rng = torch_generator(setup.seed, "baseline", job.round, job.client)
        state, known = state_for_task(job), job.shared.values["classes"]
        self._global = copy.deepcopy(gan.generator).eval()
        older = set(state.values["older"])
        others = set(known) - set(job.classes) if method.replay_scope == "federation" else set()
        self._older, self._replayed = sorted(older), sorted(older | others)
        self._previous = copy.deepcopy(self._global)
        if older:
            load_weights(self._previous, under("previous", state.arrays))
        self._batches = self._loader(TensorDataset(job.x.cpu(), job.y.cpu()))
        self._means = self._class_means(job) if method.matching else {}

    def real(self) -> tuple[Tensor, Tensor]:
        x, y = next(self._batches)
        return x.to(self._setup.device), y.to(self._setup.device)

    def replay(self) -> tuple[Tensor, Tensor] | None:
        if not (self._replayed and self._method.replay_weight):
            return None
        size = self._method.batch_size
        labels = self._tensor(self._replayed)[self._uniform(size).mul(len(self._replayed)).long()]
        # The client's previous generator draws half the samples of its own older classes.
        own = torch.isin(labels, self._tensor(self._older)) & (self._uniform(size) < 0.5)
        x = torch.empty(size, *self._setup.spec.shape, device=self._setup.device)
        for generator, rows in ((self._previous, own), (self._global, ~own)):
            if rows.any():
                x[rows] = self._sample(generator, labels[rows])
        return x, labels

    def fake_labels(self, real: Tensor, replayed: Tensor | None) -> Tensor:
        if replayed is None:
            return real
        return torch.where(self._uniform(len(real)) < self._method.replay_weight, replayed, real)

    def noise(self, labels: Tensor) -> Tensor:
        noise = torch.randn(len(labels), self._size, generator=self._rng).to(labels.device)
        code = F.one_hot(labels, self._setup.capacity)
        noise[:, : self._setup.capacity] = self._method.label_scale * code
        return noise

    def anchors(self, labels: Tensor) -> Tensor:
        return self._sample(self._global, labels)

    def twins(self, labels: Tensor) -> Tensor:
        return self._sample(self._global, labels)

    def means(self, labels: Tensor) -> Tensor:
        return torch.stack([self._means[label] for label in labels.tolist()])

    def _class_means(self, job: Job) -> dict[int, Tensor]:
        """Return each class's mean: of its real samples if there are any, or of generated ones."""
        means = {}
        for label in self._replayed:
            teachers = [self._global, self._previous] if label in self._older else [self._global]
            labels = self._tensor([label] * self._method.batch_size)
            means[label] = torch.cat([self._sample(t, labels) for t in teachers]).mean(0)
        return means | {label: job.x[job.y == label].mean(0) for label in job.classes}

    @torch.no_grad()
    def _sample(self, generator: nn.Module, labels: Tensor) -> Tensor:
        return generator(self.noise(labels))

    def _loader(self, data: TensorDataset) -> Iterator[list[Tensor]]:
        size, steps = self._method.batch_size, self._method.local_steps
        order = RandomSampler(data, num_samples=size * steps, generator=self._rng)
        return iter(DataLoader(data, size, sampler=order, generator=self._rng))

    def _uniform(self, count: int) -> Tensor:
        return torch.rand(count, generator=self._rng).to(self._setup.device)

    def _tensor(self, labels: Sequence[int]) -> Tensor:
        return torch.tensor(labels, dtype=torch.long, device=self._setup.device)


def train_plainly(method: FedCIL, setup: Setup, job: Job) -> Arrays:
    """Return a client's weights after all its local steps."""
    gan = AcGan(setup, method.noise_format(setup).size).to(setup.device)
    load_weights(gan, job.shared.arrays)
    client = PlainClient(method, gan, job.shared.values["classes"])
    draws = FreshDraws(method, setup, job, gan)
    for _ in range(method.local_steps):
        client.step(draws)
    return weights_of(gan)


@dataclass(frozen=True)
class PlainFedCil(FedCIL):
    """This is FedCIL with the plain client step, for whole runs."""

    def client_weights(self, setup: Setup, jobs: Sequence[Job]) -> list[Arrays]:
        return [train_plainly(self, setup, job) for job in jobs]
