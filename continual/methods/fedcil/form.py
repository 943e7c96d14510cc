"""This module defines what FedCIL's two forms, `kept` and `averaged`, must each provide."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from continual.methods.base import Job, Remainder, Setup, Trained, Update
from continual.methods.fedcil.loops import Work
from continual.methods.fedcil.options import FedCILOptions
from continual.methods.fedcil.state import Gan
from continual.state import Memory, State


@dataclass(frozen=True)
class Form(ABC):
    """A form decides what becomes of the generators, and so what is sent and kept.

    Its server's half does what the functions of the same names in `Method` do. On a client,
    `FedCIL` calls `enter_task` and `client_work`, trains the GAN, and then calls `trained`.
    """

    options: FedCILOptions

    # The server's half.

    @abstractmethod
    def initial(self, setup: Setup) -> State: ...

    @abstractmethod
    def broadcast(self, server: State) -> State: ...

    @abstractmethod
    def instructions(self, server: State, client: str) -> State: ...

    @abstractmethod
    def check_update(self, setup: Setup, server: State, update: Update) -> None: ...

    @abstractmethod
    def aggregate(
        self, setup: Setup, server: State, memory: Memory, updates: Sequence[Update], round_: int
    ) -> State: ...

    @abstractmethod
    def without(self, setup: Setup, server: State, memory: Memory, client: str) -> Remainder: ...

    @abstractmethod
    def illustrate(self, setup: Setup, server: State, count: int) -> dict[int, np.ndarray]: ...

    # The client's half.

    @abstractmethod
    def enter_task(self, setup: Setup, job: Job) -> Job:
        """Return the job with the client's state ready for its task. A repeat changes nothing."""

    @abstractmethod
    def client_work(self, setup: Setup, job: Job) -> Work:
        """Return the starting weights and the plan of batches, for a job from `enter_task`."""

    @abstractmethod
    def trained(self, job: Job, gan: Gan, loss: float | None) -> Trained:
        """Return what the client sends and keeps, given such a job and its trained GAN."""
