"""This module holds the control that never learns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from continual.methods.base import Job, Method, Predictor, Setup, Trained, Update, require_like
from continual.methods.classifier import loaded_classifier, new_classifier
from continual.state import Memory, State, weights_of


@dataclass(frozen=True)
class Frozen(Method):
    """This control predicts with the untrained model for ever. It has no options.

    DAF and DFF call it fair, which shows what they cannot see.
    """

    # Otherwise its answers would change as the federation meets classes.
    answers_any_class: ClassVar[bool] = True

    def initial(self, setup: Setup) -> State:
        return State(weights_of(new_classifier(setup)))

    def broadcast(self, server: State) -> State:
        return State()

    def check_update(self, setup: Setup, server: State, update: Update) -> None:
        require_like(update.state.arrays, {})

    def aggregate(
        self, setup: Setup, server: State, memory: Memory, updates: Sequence[Update], round_: int
    ) -> State:
        return server

    def widened(self, setup: Setup, server: State, memory: Memory, capacity_before: int) -> State:
        """Score each new class a little below the first class, so that no answer changes."""
        added = setup.capacity - capacity_before
        rows, biases = server.arrays["head.weight"], server.arrays["head.bias"]
        head = {
            "head.weight": np.concatenate([rows, rows[:1].repeat(added, axis=0)]),
            "head.bias": np.concatenate([biases, biases[:1].repeat(added) - 1]),
        }
        return State(server.arrays | head)

    def train(self, setup: Setup, job: Job) -> Trained:
        return Trained(State(), State())

    def predictor(self, setup: Setup, model: State, own: State) -> Predictor:
        classifier = loaded_classifier(setup, model.arrays).eval()
        return lambda x, task: classifier(x)
