"""The contract between a learning method and the federation that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from continual.data.types import Spec
from continual.models.base import Architecture
from continual.runtime.seeding import seeded_globals
from continual.state import Arrays, Memory, State
from faircfl.core.errors import UserError

CPU = torch.device("cpu")

# (inputs on the setup's device, the client's task that they come from) -> a score for each class
Predictor = Callable[[Tensor, int], Tensor]


class BadUpdate(Exception):
    """A client's reply is not what was asked for."""


@dataclass(frozen=True)
class Setup:
    """What stays the same through a run."""

    spec: Spec
    capacity: int  # outputs of the classifier; classes are indices below it
    architecture: Architecture
    kind: str = "class"  # the scenario: class, task or domain
    seed: int = 0
    device: torch.device = CPU
    bfloat16: bool = False
    workers: int = 1
    rounds: int = 1  # of the whole run
    grouped: bool = False  # whether the data names a group for its samples
    real_sites: bool = False  # then the server cannot make a client's update again


@dataclass(frozen=True)
class Job:
    """One client's turn to train. It holds the current task's training data and no other."""

    client: str
    round: int
    task: int
    x: Tensor
    y: Tensor
    classes: tuple[int, ...]  # of the current task
    known: tuple[int, ...]  # that the federation trained on in earlier rounds
    shared: State  # from `Method.broadcast`
    instructions: State  # from `Method.instructions`
    state: State  # the client's own, empty at first
    groups: np.ndarray | None = None  # each sample's, or "", if the setup is `grouped`


class _States(NamedTuple):
    update: State  # goes to the server
    state: State  # stays with the client


class Trained(_States):
    """Unpacks as two states. `loss` is the mean over the client's steps, if the method has one."""

    loss: float | None = None

    def __new__(cls, update: State, state: State, loss: float | None = None) -> Self:
        trained = super().__new__(cls, update, state)
        trained.loss = loss
        return trained


@dataclass(frozen=True)
class Update:
    """A client's update as the server has it."""

    client: str
    task: int
    classes: tuple[int, ...]
    samples: int
    state: State
    loss: float | None = None


class Remainder(NamedTuple):
    """What is left of a federation's learning when one client's part is taken out."""

    server: State
    classes: list[int]  # that the other clients trained on
    dropped: list[str]  # the keys of the memory that hold any of the client's part


class Method(ABC):
    """An entry of the `method` group: a frozen dataclass of options, with no state of its own."""

    # Sends raw samples to the server, so a real site refuses to run it.
    pools_data: ClassVar[bool] = False
    # Predicts among all outputs, not only the classes trained so far.
    answers_any_class: ClassVar[bool] = False

    @property
    def personal(self) -> bool:
        """Whether `predictor` needs the client's own state."""
        return False

    @property
    def has_shared_model(self) -> bool:
        """Whether `predictor` is of use without a client's own state."""
        return not self.personal

    @property
    def aggregates_in_turn(self) -> bool:
        """Whether `aggregate` only iterates over the updates, once, and copes if there are none.

        It then gets each as it arrives, and a round's memory does not grow with its picks.
        """
        return False

    def shares_threads(self, setup: Setup) -> bool:
        """Whether clients may train side by side, since nothing draws from a global generator.

        A class of the user's is taken to draw, unless it says `draws_globally = False` itself.
        """
        kinds = (type(self), type(setup.architecture))
        return not any(
            vars(kind).get("draws_globally", not kind.__module__.startswith("continual."))
            for kind in kinds
        )

    def seeded(self, setup: Setup, *keys: str | int) -> AbstractContextManager[None]:
        """What the federation wraps each step in, so that dropout and the like are reproducible."""
        if self.shares_threads(setup):
            return nullcontext()
        return seeded_globals(setup.device, setup.seed, *keys)

    # The server's half.

    @abstractmethod
    def initial(self, setup: Setup) -> State:
        """The server's first state. UserError if the method cannot work in this setup."""

    def broadcast(self, server: State) -> State:
        """What every picked client needs to train."""
        return server

    def instructions(
        self, setup: Setup, server: State, memory: Memory, client: str, task: int
    ) -> State:
        """What only this picked client needs."""
        return State()

    @abstractmethod
    def check_update(self, setup: Setup, server: State, update: Update) -> None:
        """Raise BadUpdate unless `aggregate` can use it. Its arrays are known to be finite."""

    @abstractmethod
    def aggregate(
        self, setup: Setup, server: State, memory: Memory, updates: Sequence[Update], round_: int
    ) -> State:
        """The server's next state, from at least one update, sorted by client."""

    def release(self, server: State) -> State:
        """What a client needs to predict."""
        return server

    def without(
        self, setup: Setup, server: State, memory: Memory, client: str, others: Iterable[Update]
    ) -> Remainder:
        """The server as if `client` had never trained. UserError, with the reason, if it can't be.

        What it puts into `memory` must have a new key. Unless `setup.real_sites`, `others` makes
        an update of each task that another client trained on, from the initial state, on demand.
        """
        raise UserError(
            "every round's training starts from the weights of the rounds before, so no part of "
            "the model is one site's alone"
        )

    def choices_made(self, setup: Setup, server: State) -> str | None:
        """A line for the end of a run, on anything that the method chose by itself."""
        return None

    def illustrate(self, setup: Setup, server: State, count: int) -> dict[int, np.ndarray]:
        """Synthetic samples by class, where the method can make any."""
        return {}

    # The client's half.

    @abstractmethod
    def train(self, setup: Setup, job: Job) -> Trained: ...

    def train_together(self, setup: Setup, jobs: Sequence[Job]) -> list[Trained | Exception]:
        """Train several clients at the same time. One's failure is its own."""

        def attempt(job: Job) -> Trained | Exception:
            try:
                with self.seeded(setup, "train", job.round, job.client):
                    return self.train(setup, job)
            except Exception as error:
                return error

        if setup.workers == 1 or len(jobs) == 1 or not self.shares_threads(setup):
            return [attempt(job) for job in jobs]
        threads = (torch.get_num_threads(),)
        pool = ThreadPoolExecutor(setup.workers, "client", torch.set_num_threads, threads)
        try:
            return list(pool.map(attempt, jobs))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C need not wait for them

    def encode(self, setup: Setup, x: Tensor) -> Tensor:
        """What the predictor takes. It never changes in a run, so evaluation keeps the result."""
        return x

    @abstractmethod
    def predictor(self, setup: Setup, model: State, own: State) -> Predictor:
        """`model` is from `release`. `own` is empty unless `personal`, or before training."""


def require_like(arrays: Mapping[str, np.ndarray], template: Mapping[str, np.ndarray]) -> None:
    """Raise BadUpdate unless the names, shapes and types are the template's."""
    if odd := sorted(arrays.keys() ^ template.keys()):
        raise BadUpdate(f"{'unexpected' if odd[0] in arrays else 'missing'} array {odd[0]!r}")
    for name, array in arrays.items():
        wanted = template[name]
        if (array.shape, array.dtype) != (wanted.shape, wanted.dtype):
            raise BadUpdate(
                f"array {name!r} is {array.dtype}{list(array.shape)}, "
                f"not {wanted.dtype}{list(wanted.shape)}"
            )
        if name.endswith("running_var") and (array < 0).any():
            raise BadUpdate(f"array {name!r} holds a negative variance")


def average(models: Sequence[Mapping[str, np.ndarray]], weights: Sequence[float]) -> Arrays:
    """The weighted mean of parameters and buffers. Integer buffers take the maximum."""
    shares = [weight / sum(weights) for weight in weights]
    merged = {}
    for name, first in models[0].items():
        if np.issubdtype(first.dtype, np.integer):
            merged[name] = np.asarray(np.max([model[name] for model in models], axis=0))
        else:
            terms = (share * model[name] for share, model in zip(shares, models, strict=True))
            merged[name] = np.asarray(sum(terms), dtype=first.dtype)
    return merged
