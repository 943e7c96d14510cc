"""Under privacy a period is scored only now and then, so the server keeps its latest counts."""

from typing import NamedTuple

from pydantic import BaseModel, Field


class Cell(NamedTuple):
    """A cell holds the noisy counts of one class and group. Either may be negative."""

    name: str
    group: str
    correct: int
    total: int


class Scoring(BaseModel):
    """A scoring holds a period's counts under one round's model; see `fairness.noise`."""

    round: int
    cells: list[Cell]
    score_noise: float
    total_noise: float


class NoisyBins(BaseModel):
    """These count a period's rows by one round's confidence; see `continual.privacy.scores`."""

    round: int
    values: list[list[float]]
    deviation: float


class ScoredPeriod(BaseModel):
    """This is what the server has of one split of one period of a client."""

    earlier_models: int  # how many models had been numbered when it was first asked about
    revision: int = 0  # of the data that `received` is about
    received: list[str] = Field(default_factory=list)  # the purposes of its releases so far
    names: dict[str, str] = Field(default_factory=dict)  # each label's class in the log
    scoring: Scoring | None = None
    bins: NoisyBins | None = None
