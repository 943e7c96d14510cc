"""What FedCIL's server and clients keep, and what they send each other."""

from dataclasses import dataclass, field

from continual.state import Arrays, TypedState, prefixed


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
