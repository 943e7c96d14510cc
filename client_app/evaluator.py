"""Counting correct answers for each class, without scoring the same samples twice."""

import hashlib
import json
from collections.abc import Callable, Hashable, Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from client_app.messages import Agreement
from continual.data.types import Part, SplitName, Task
from continual.methods.base import Method, Predictor, Setup
from continual.prediction import answers, class_scores
from continual.state import State

RESIDENT_BYTES = 512 * 2**20


class Evaluator:
    """Its caches only save time: a new process gives the same counts."""

    def __init__(self, method: Method, setup: Setup, split: SplitName) -> None:
        self._method, self._setup, self._split = method, setup, split
        self._inputs: dict[Hashable, Tensor] = {}
        self._room = RESIDENT_BYTES
        self._digest = b""
        self._scores: dict[Hashable, np.ndarray] = {}
        self._correct: dict[Hashable, int] = {}
        self._predictor: Callable[[], Predictor]

    def use(self, model: State, own: State) -> None:
        digest = _digest(model) + _digest(own)
        if digest != self._digest:
            self._digest, self._scores, self._correct = digest, {}, {}
            self._predictor = cache(lambda: self._method.predictor(self._setup, model, own))

    def counts(self, agreement: Agreement, tasks: dict[int, Task]) -> dict[str, tuple[int, int]]:
        index = {label: place for place, label in enumerate(agreement.labels)}
        allowed = tuple(agreement.known)
        if self._method.answers_any_class:
            allowed = tuple(range(agreement.capacity))
        counts = {}
        for number, task in tasks.items():
            if self._setup.kind == "task":
                allowed = tuple(index[part.label] for part in task)
            for part in task:
                if total := part.count(self._split):
                    correct = self._count(agreement, part, number, allowed, index[part.label])
                    counts[part.logged_as] = (correct, total)
        return counts

    def _count(
        self, agreement: Agreement, part: Part, task: int, allowed: Sequence[int], label: int
    ) -> int:
        # Only the task-incremental scenario tells a model which task a sample is from.
        scored = (part.key(self._split), task if self._setup.kind == "task" else 0)
        if scored not in self._scores:
            x = self._resident(agreement, part)
            self._scores[scored] = class_scores(self._predictor(), x, scored[1])
        counted = (scored, allowed, label)
        if counted not in self._correct:
            self._correct[counted] = int((answers(self._scores[scored], allowed) == label).sum())
        return self._correct[counted]

    def _resident(self, agreement: Agreement, part: Part) -> Tensor:
        key = part.key(self._split)
        if (x := self._inputs.get(key)) is None:
            x = torch.from_numpy(part.inputs(self._split, agreement.scaling)).to(self._setup.device)
            x = self._method.encode(self._setup, x)
            if x.nbytes <= self._room:
                self._inputs[key], self._room = x, self._room - x.nbytes
        return x


def _digest(state: State) -> bytes:
    digest = hashlib.sha256(json.dumps(state.values).encode())
    for name, array in sorted(state.arrays.items()):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.digest()
