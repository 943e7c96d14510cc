"""This module defines what FedCIL's server and clients keep, and what they send each other."""

from dataclasses import dataclass, field

import numpy as np

from continual.state import Arrays, State, TypedState, prefixed


@dataclass(frozen=True)
class Gan(TypedState):
    """These are the parameters and buffers of an AC-GAN's two networks."""

    critic: Arrays = field(default_factory=dict)
    generator: Arrays = field(default_factory=dict)

    @property
    def weights(self) -> Arrays:
        """These are both networks' arrays, named as in an `AcGan`'s `state_dict`."""
        return prefixed("critic", self.critic) | prefixed("generator", self.generator)


# With averaged generators.


@dataclass(frozen=True)
class GlobalGan(Gan):
    """The global GAN is what every picked client gets.

    Attributes:
        classes: the classes that it has learnt.
    """

    classes: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class ServerState(GlobalGan):
    """The server keeps the global GAN, and an index of the clients' earlier generators.

    Attributes:
        held: for each client, the task whose generator is in the server's memory.
        averaged: the critic's moving average, if `averaging` is on.
    """

    held: dict[str, int] = field(default_factory=dict)
    averaged: Arrays = field(default_factory=dict)


@dataclass(frozen=True)
class ClientUpdate(Gan):
    """A client sends its trained GAN, and says what its previous task's generator can make.

    Attributes:
        previous: that generator, as it was when the client left the task. It is sent only once.
        previous_task: the number of that task, or 0 if there was none.
        older: the client's own classes up to that task.
    """

    previous: Arrays = field(default_factory=dict)
    previous_task: int = 0
    older: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class ClientState(ClientUpdate):
    """A client keeps its last generator and its previous task's, and unfederated its critic too.

    Attributes:
        task: the task that it last trained on.
        learnt: its own classes up to and including that task.
    """

    task: int = 0
    learnt: list[int] = field(default_factory=list)


# With kept generators.


@dataclass(frozen=True)
class KeptGlobal(TypedState):
    """Every picked client gets the critic, and synthetic samples in place of a generator.

    Attributes:
        critic: the critic's parameters and buffers.
        replay: `samples` of every class so far, and their `labels`.
    """

    critic: Arrays = field(default_factory=dict)
    replay: Arrays = field(default_factory=dict)


@dataclass(frozen=True)
class KeptServer(KeptGlobal):
    """The server keeps what it broadcasts, and the index of its archive.

    Attributes:
        archive: the packed `Archive`.
        averaged: the critic's moving average, if `averaging` is on.
    """

    archive: State = field(default_factory=State)
    averaged: Arrays = field(default_factory=dict)


@dataclass(frozen=True)
class KeptGenerator(TypedState):
    """A kept generator makes the classes of one task of one client.

    Attributes:
        counts: its number of training samples of each of that task's classes.
        generator: the network's arrays. If it is not `adversarial`, they are never sent.
        start: the arrays of the `Mixture` whose samples the network corrects, if there is one.
    """

    counts: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    generator: Arrays = field(default_factory=dict)
    start: Arrays = field(default_factory=dict)


@dataclass(frozen=True)
class KeptUpdate(KeptGenerator):
    """A client sends its current task's generator and its trained critic."""

    critic: Arrays = field(default_factory=dict)


@dataclass(frozen=True)
class KeptClient(KeptGenerator):
    """A client keeps its current task's generator.

    Attributes:
        task: the number of that task.
        classes: the classes of that task.
        older: the classes of the client's earlier tasks.
    """

    task: int = 0
    classes: list[int] = field(default_factory=list)
    older: list[int] = field(default_factory=list)
