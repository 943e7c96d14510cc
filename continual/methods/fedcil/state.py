"""What FedCIL's server and clients keep, and what they send each other."""

from dataclasses import dataclass, field

import numpy as np

from continual.state import Arrays, State, TypedState, prefixed


@dataclass(frozen=True)
class Gan(TypedState):
    critic: Arrays = field(default_factory=dict)
    generator: Arrays = field(default_factory=dict)

    @property
    def weights(self) -> Arrays:
        return prefixed("critic", self.critic) | prefixed("generator", self.generator)


@dataclass(frozen=True)
class GlobalGan(Gan):
    classes: list[int] = field(default_factory=list)  # that it has learnt


@dataclass(frozen=True)
class ServerState(GlobalGan):
    # For each client, the task whose generator is in the server's memory.
    held: dict[str, int] = field(default_factory=dict)
    averaged: Arrays = field(default_factory=dict)  # the critic's moving average


@dataclass(frozen=True)
class ClientUpdate(Gan):
    previous: Arrays = field(default_factory=dict)  # the generator as last trained in ...
    previous_task: int = 0
    older: list[int] = field(default_factory=list)  # ... on these classes of its own


@dataclass(frozen=True)
class ClientState(ClientUpdate):
    task: int = 0
    learnt: list[int] = field(default_factory=list)


# With kept generators.


@dataclass(frozen=True)
class KeptGlobal(TypedState):
    critic: Arrays = field(default_factory=dict)
    replay: Arrays = field(default_factory=dict)  # synthetic `samples` of every class, by `labels`


@dataclass(frozen=True)
class KeptServer(KeptGlobal):
    archive: State = field(default_factory=State)
    averaged: Arrays = field(default_factory=dict)  # the critic's moving average


@dataclass(frozen=True)
class KeptGenerator(TypedState):
    # Its training samples of each of its task's classes.
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    generator: Arrays = field(default_factory=dict)  # the network, which adds to ...
    start: Arrays = field(default_factory=dict)  # ... this mixture's samples, if there is one


@dataclass(frozen=True)
class KeptUpdate(KeptGenerator):
    critic: Arrays = field(default_factory=dict)


@dataclass(frozen=True)
class KeptClient(KeptGenerator):
    task: int = 0
    classes: list[int] = field(default_factory=list)  # of that task
    older: list[int] = field(default_factory=list)  # of its earlier ones
