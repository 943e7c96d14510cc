"""This module runs plans, either step by step or as CUDA graphs with a stream for each client."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import torch

from continual.methods.base import Setup
from continual.methods.fedcil import graphs
from continual.methods.fedcil.acgan import AcGan, to_device
from continual.methods.fedcil.plan import Plan
from continual.methods.fedcil.step import Trainer
from continual.runtime import fallbacks
from continual.state import Arrays, load_weights, weights_of


class Recipe(NamedTuple):
    """A recipe is all that a trainer is built from.

    Attributes:
        setup: the run's constants, as the GAN sees them.
        noise: the number of the generator's inputs.
        learning_rate: the learning rate of both networks' optimisers.
        weight_decay: their weight decay.
        residual: whether the generator makes corrections to a mixture's samples.
        adversarial: whether the generator is trained.
    """

    setup: Setup
    noise: int
    learning_rate: float
    weight_decay: float
    residual: bool
    adversarial: bool

    def trainer(self) -> Trainer:
        """Return a new trainer, whose GAN is yet to be given its weights."""
        gan = to_device(AcGan(self.setup, self.noise, self.residual), self.setup)
        return Trainer(self.setup, gan, self.learning_rate, self.weight_decay, self.adversarial)


class Work(NamedTuple):
    """A piece of work is a GAN's starting weights, and the plan of batches to train it on."""

    weights: Mapping[str, np.ndarray]
    plan: Plan


class TrainedWeights(Arrays):
    """These are a GAN's weights after a plan. `loss` is the critic's mean over its steps."""

    def __init__(self, trainer: Trainer, plan: Plan) -> None:
        super().__init__(weights_of(trainer.gan))
        self.loss = float(trainer.total_loss) / len(plan)


def run_eagerly(recipe: Recipe, work: Work) -> Arrays:
    """Return the weights after taking the plan's steps one by one, without a graph."""
    trainer = recipe.trainer()
    load_weights(trainer.gan, work.weights)
    for step in range(len(work.plan)):
        trainer.step(work.plan.batch(itemgetter(step)))
    return TrainedWeights(trainer, work.plan)


class FixedLoop:
    """A fixed loop is a trainer whose tensors never move, so that its step can be captured.

    A step takes no arguments: it reads its batch from the loop's own plan, at a counter on the
    device. `load` copies in any work whose plan has the shapes of `template`.
    """

    def __init__(self, recipe: Recipe, template: Plan) -> None:
        self.trainer = recipe.trainer()
        # The bank has room to spare, since tasks differ in size and a larger one needs a capture.
        bank = template.bank.new_zeros((2 * len(template.bank), *template.bank.shape[1:]))
        zeros = {name: torch.zeros_like(tensor) for name, tensor in template.step_inputs.items()}
        self.plan = Plan(bank, zeros)
        self._counter = torch.zeros(1, dtype=torch.int64, device=bank.device)

    def load(self, work: Work) -> None:
        """Start afresh on this work, by overwriting the loop's tensors in place."""
        load_weights(self.trainer.gan, work.weights)
        self.plan.bank[: len(work.plan.bank)] = work.plan.bank
        for name, tensor in work.plan.step_inputs.items():
            self.plan.step_inputs[name].copy_(tensor)
        self._counter.zero_()
        self.trainer.total_loss.zero_()
        for optimiser in self.trainer.optimisers:
            optimiser.reset()

    def step(self) -> None:
        """Take the plan's next step."""
        self.trainer.step(self.plan.batch(lambda tensor: tensor.index_select(0, self._counter)[0]))
        self._counter.add_(1).remainder_(len(self.plan))

    def free(self) -> None:
        """Give up the loop's graph, if it has one."""


class GraphedLoop(FixedLoop):
    """This fixed loop captures its step as a CUDA graph, and replays that."""

    def __init__(self, recipe: Recipe, template: Plan) -> None:
        super().__init__(recipe, template)
        self._graph = graphs.Graph(super().step)
        self.stream = self._graph.stream

    def load(self, work: Work) -> None:
        super().load(work)
        self.stream.wait_stream(torch.cuda.current_stream())

    def step(self) -> None:
        self._graph.replay()

    def free(self) -> None:
        self._graph.free()


class UngraphedLoop(FixedLoop):
    """This loop stands in for one whose capture failed, and records a fallback at each use."""

    def __init__(self, recipe: Recipe, template: Plan, failure: graphs.CaptureFailed) -> None:
        super().__init__(recipe, template)
        self._cause, self._failed_graph = str(failure), failure.graph

    def load(self, work: Work) -> None:
        fallbacks.record("trained without a CUDA graph, which is slower", self._cause)
        super().load(work)

    def free(self) -> None:
        self._failed_graph.free()


class LoopPool:
    """A pool makes fixed loops once, and reuses them for later rounds and other clients.

    Args:
        make: builds a loop from a recipe and a plan of the right shapes.
        synchronise: waits until the device has done all the steps.
    """

    def __init__(
        self, make: Callable[[Recipe, Plan], FixedLoop], synchronise: Callable[[], None]
    ) -> None:
        self._make, self._synchronise = make, synchronise
        self._loops: dict[Hashable, FixedLoop] = {}
        # This has the outgrown loops too, because graphs may only be freed all at once.
        self._all_loops: list[FixedLoop] = []
        self._recipe: Recipe | None = None

    def run(self, recipe: Recipe, works: Sequence[Work]) -> list[Arrays]:
        """Train all of `works` at the same time, and return the weights after each."""
        recipe = recipe._replace(setup=replace(recipe.setup, workers=1))  # no loop depends on it
        if recipe != self._recipe:
            while self._all_loops:
                self._all_loops.pop().free()
            self._loops, self._recipe = {}, recipe
        loops = [self._loop(recipe, slot, work.plan) for slot, work in enumerate(works)]
        try:
            for loop, work in zip(loops, works, strict=True):
                loop.load(work)
            for _ in range(len(works[0].plan)):
                for loop in loops:
                    loop.step()
        finally:
            self._synchronise()
        return [TrainedWeights(loop.trainer, loop.plan) for loop in loops]

    def _loop(self, recipe: Recipe, slot: int, plan: Plan) -> FixedLoop:
        """Return the loop for the work at position `slot`, or a new one if `plan` does not fit."""
        key = (slot, *((name, tensor.shape) for name, tensor in sorted(plan.step_inputs.items())))
        if key not in self._loops or len(self._loops[key].plan.bank) < len(plan.bank):
            self._loops[key] = self._make(recipe, plan)
            self._all_loops.append(self._loops[key])
        return self._loops[key]


def _graphed_if_possible(recipe: Recipe, template: Plan) -> FixedLoop:
    try:
        return GraphedLoop(recipe, template)
    except graphs.CaptureFailed as failure:
        return UngraphedLoop(recipe, template, failure)


_CUDA_LOOPS = LoopPool(_graphed_if_possible, torch.cuda.synchronize)


def run(recipe: Recipe, works: Sequence[Work]) -> list[Arrays]:
    """Return the weights after each of `works`, whose plans must have the same length."""
    if graphs.can_capture(recipe.setup.device):
        return _CUDA_LOOPS.run(recipe, works)
    return [run_eagerly(recipe, work) for work in works]
