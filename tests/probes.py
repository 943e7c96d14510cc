"""Plug-ins that let a test see inside a run. A node imports them by name, as it would a user's."""

from dataclasses import dataclass

import faircfl
from continual.runtime import fallbacks

table_loads = []
rows_seen = []


@dataclass(frozen=True, kw_only=True)
class CountedTable(faircfl.Table):
    def load(self, seed):
        table_loads.append(seed)
        return super().load(seed)


@dataclass(frozen=True)
class FallingBack(faircfl.TunedRidge):
    def train(self, setup, job):
        fallbacks.record("train", "no graph")
        return super().train(setup, job)

    def aggregate(self, setup, server, memory, updates, round_):
        fallbacks.record("aggregate", "no graph")
        return super().aggregate(setup, server, memory, updates, round_)


@dataclass(frozen=True)
class Remembering(faircfl.FedAvg):
    """Its predictor notes how many rows it has seen so far, and then fails."""

    def predictor(self, setup, model, own):
        seen = []

        def predict(x, task):
            seen.extend(x)
            rows_seen.append(len(seen))
            raise ValueError(x)

        return predict


@dataclass(frozen=True)
class Crashing(faircfl.TunedRidge):
    """It fails outside any one client's turn, with a long text."""

    def train_together(self, setup, jobs):
        raise KeyError("x" * 2000)
