"""Running plans: step by step, or as CUDA graphs on a stream for each client."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import torch

from continual.methods.base import Setup
from continual.methods.fedcil import graphs
from continual.methods.fedcil.acgan import AcGan, placed
from continual.methods.fedcil.plan import Plan
from continual.methods.fedcil.step import Trainer
from continual.runtime import fallbacks
from continual.state import Arrays, load_weights, weights_of

WARM_UP_STEPS = graphs.WARM_UP_STEPS


class Recipe(NamedTuple):
    """All that a trainer is built from."""

    setup: Setup
    noise: int
    learning_rate: float
    weight_decay: float
    residual: bool = False
    adversarial: bool = True

    def trainer(self) -> Trainer:
        gan = placed(AcGan(self.setup, self.noise, self.residual), self.setup)
        return Trainer(self.setup, gan, self.learning_rate, self.weight_decay, self.adversarial)


class Work(NamedTuple):
    weights: Mapping[str, np.ndarray]
    plan: Plan


class Weights(Arrays):
    """A GAN's weights after a plan, and the critic's mean `loss` on the way."""

    def __init__(self, trainer: Trainer, plan: Plan) -> None:
        super().__init__(weights_of(trainer.gan))
        self.loss = float(trainer.total_loss) / len(plan)


def run_eagerly(recipe: Recipe, work: Work) -> Arrays:
    trainer = recipe.trainer()
    load_weights(trainer.gan, work.weights)
    for step in range(len(work.plan)):
        trainer.step(work.plan.batch(itemgetter(step)))
    return Weights(trainer, work.plan)


class FixedLoop:
    """A trainer whose tensors never move, so that a step takes no input and can be captured."""

    def __init__(self, recipe: Recipe, like: Plan) -> None:
        self.trainer = recipe.trainer()
        # Room to spare, since tasks differ in size and a larger bank means a new capture.
        bank = like.bank.new_zeros((2 * len(like.bank), *like.bank.shape[1:]))
        self.plan = Plan(bank, {name: torch.zeros_like(t) for name, t in like.tapes.items()})
        self._counter = torch.zeros(1, dtype=torch.int64, device=bank.device)

    def load(self, work: Work) -> None:
        """Start afresh, in place."""
        load_weights(self.trainer.gan, work.weights)
        self.plan.bank[: len(work.plan.bank)] = work.plan.bank
        for name, tape in work.plan.tapes.items():
            self.plan.tapes[name].copy_(tape)
        self._counter.zero_()
        self.trainer.total_loss.zero_()
        for optimiser in self.trainer.optimisers:
            optimiser.reset()

    def step(self) -> None:
        self.trainer.step(self.plan.batch(lambda tape: tape.index_select(0, self._counter)[0]))
        self._counter.add_(1).remainder_(len(self.plan))

    def free(self) -> None:
        """Give up its graph, if it has one."""


class GraphedLoop(FixedLoop):
    def __init__(self, recipe: Recipe, like: Plan) -> None:
        super().__init__(recipe, like)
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
    """Takes the place of a loop that could not be captured, and says so whenever it is used."""

    def __init__(self, recipe: Recipe, like: Plan, failure: graphs.CaptureFailed) -> None:
        super().__init__(recipe, like)
        self._cause, self._remains = str(failure), failure.graph

    def load(self, work: Work) -> None:
        fallbacks.record("trained without a CUDA graph, which is slower", self._cause)
        super().load(work)

    def free(self) -> None:
        self._remains.free()


class LoopPool:
    """Fixed loops, made once and reused by later rounds and other clients."""

    def __init__(self, make: Callable[[Recipe, Plan], FixedLoop], join: Callable[[], None]) -> None:
        self._make, self._join = make, join
        self._loops: dict[Hashable, FixedLoop] = {}
        self._made: list[FixedLoop] = []  # the outgrown too: graphs may only be freed all at once
        self._recipe: Recipe | None = None

    def run(self, recipe: Recipe, works: Sequence[Work]) -> list[Arrays]:
        """Train all of `works` at the same time."""
        recipe = recipe._replace(setup=replace(recipe.setup, workers=1))  # no loop depends on it
        if recipe != self._recipe:
            while self._made:
                self._made.pop().free()
            self._loops, self._recipe = {}, recipe
        loops = [self._loop(recipe, slot, work.plan) for slot, work in enumerate(works)]
        try:
            for loop, work in zip(loops, works, strict=True):
                loop.load(work)
            for _ in range(len(works[0].plan)):
                for loop in loops:
                    loop.step()
        finally:
            self._join()
        return [Weights(loop.trainer, loop.plan) for loop in loops]

    def _loop(self, recipe: Recipe, slot: int, plan: Plan) -> FixedLoop:
        key = (slot, *((name, tape.shape) for name, tape in sorted(plan.tapes.items())))
        if key not in self._loops or len(self._loops[key].plan.bank) < len(plan.bank):
            self._loops[key] = self._make(recipe, plan)
            self._made.append(self._loops[key])
        return self._loops[key]


def _graphed_if_possible(recipe: Recipe, like: Plan) -> FixedLoop:
    try:
        return GraphedLoop(recipe, like)
    except graphs.CaptureFailed as failure:
        return UngraphedLoop(recipe, like, failure)


_CUDA_LOOPS = LoopPool(_graphed_if_possible, torch.cuda.synchronize)


def run(recipe: Recipe, works: Sequence[Work]) -> list[Arrays]:
    """The weights after each plan. The plans have one length."""
    if graphs.can_capture(recipe.setup.device):
        return _CUDA_LOOPS.run(recipe, works)
    return [run_eagerly(recipe, work) for work in works]
