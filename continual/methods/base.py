"""This module defines the contract between a learning method and the federation that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from continual.data.types import Spec
from continual.models.base import Architecture
from continual.privacy.sums import NoisySums
from continual.runtime.seeding import seeded_globals
from continual.state import Arrays, Memory, State
from faircfl.core.errors import UserError

CPU = torch.device("cpu")

# A predictor takes a batch of encoded inputs on the setup's device, and the number of the client's
# task that they come from. It returns a score for each input and class: (inputs, capacity).
Predictor = Callable[[Tensor, int], Tensor]


class BadUpdate(Exception):
    """A client's reply is not what was asked for, so the server leaves it out of the round."""


@dataclass(frozen=True)
class Setup:
    """A setup holds what stays the same through a run.

    Attributes:
        spec: the form of one sample.
        capacity: the number of the classifier's outputs. Classes are the indices below it.
        architecture: the run's model.
        kind: the scenario, which is "class", "task" or "domain".
        seed: the run's seed, from which all randomness must derive.
        device: where this process computes.
        bfloat16: whether networks compute in bfloat16. Their weights stay float32.
        workers: the most clients that may train at the same time in this process.
        rounds: the number of rounds in the whole run.
        grouped: whether the data names a group for its samples.
        real_sites: whether the clients are real sites, whose updates the server cannot make again.
        natural_tasks: whether the user's own data names the clients or the periods. Such a task
            may later be corrected or deleted, so its update cannot be made again either.
    """

    spec: Spec
    capacity: int
    architecture: Architecture
    kind: str = "class"
    seed: int = 0
    device: torch.device = CPU
    bfloat16: bool = False
    workers: int = 1
    rounds: int = 1
    grouped: bool = False
    real_sites: bool = False
    natural_tasks: bool = False


@dataclass(frozen=True)
class Job:
    """A job is one client's turn to train. It holds the current task's training data and no other.

    Attributes:
        client: the client's name.
        round: the number of the round, from 1.
        task: the number of the client's current task, from 1.
        x: the task's training inputs, on the setup's device.
        y: each input's class, on the same device.
        classes: the classes of the current task.
        known: the classes that the federation trained on in earlier rounds.
        shared: what `Method.broadcast` sent to every picked client.
        instructions: what `Method.instructions` sent to this client alone.
        state: what the client kept from its last turn. It is empty at first.
        groups: each sample's group, or "" for a sample without one, if the setup is `grouped`.
        corrects: whether this data replaces what the client has already trained on in `task`. It
            may then be an earlier task than that of the client's last turn.
        sums: under privacy, the task's noisy sums, with the model's classes. `x` and `y` are then
            the stand-in, or have no rows if the method `learns_from_sums`.
        progress: the share of `scenario.rounds_per_task` that has passed since the client began
            the task. It is 0 in its first round, and stays below 1.
    """

    client: str
    round: int
    task: int
    x: Tensor
    y: Tensor
    classes: tuple[int, ...]
    known: tuple[int, ...]
    shared: State
    instructions: State
    state: State
    groups: np.ndarray | None = None
    corrects: bool = False
    sums: NoisySums | None = None
    progress: float = 0.0


@dataclass(frozen=True)
class Trained:
    """This is the result of a client's turn.

    Attributes:
        update: what goes to the server, where it becomes `Update.state`.
        state: what stays with the client, and comes back as `Job.state` in its next turn.
        loss: the mean loss over the client's steps, if the method has one. It goes to the server,
            where selectors can read it.
    """

    update: State
    state: State
    loss: float | None = None


@dataclass(frozen=True)
class Update:
    """An update is the result of a client's turn, as the server has it.

    Attributes:
        client: the client's name.
        task: the number of the task that it trained on.
        classes: the classes of that task.
        samples: the number of that task's training samples.
        state: what the client sent, which was `Trained.update`.
        loss: the training loss that it reported, if any.
        corrects: whether it replaces all the client's earlier updates on that task.
    """

    client: str
    task: int
    classes: tuple[int, ...]
    samples: int
    state: State
    loss: float | None = None
    corrects: bool = False


class Contribution(NamedTuple):
    """A contribution is what one client's data does for the other clients.

    Attributes:
        value: by how much it lowers the error on their data, as a share of that error. It is
            negative if it raises the error.
        weight: how much its samples count in the model. It is 1 unless the client is flagged.
        harm: a clause that says why it is flagged, or None if it is not.
    """

    value: float
    weight: float = 1.0
    harm: str | None = None


class Remainder(NamedTuple):
    """A remainder is what is left of a federation's learning when one client's part is taken out.

    Attributes:
        server: the server's state without that part.
        classes: the classes that the other clients trained on.
        dropped: the keys of the memory that hold any of the client's part, and must be deleted.
    """

    server: State
    classes: list[int]
    dropped: list[str]


class Method(ABC):
    """A method says how clients learn, and how the server merges what they send.

    Subclass it as a frozen dataclass whose fields are its options, and write `initial`, `train`,
    `check_update`, `aggregate` and `predictor`. If the method is only a loss or a rule of merging,
    `GradientMethod` is less work. In a round, the federation calls:

        1. `broadcast` and `instructions` on the server, for what the picked clients get.
        2. `train` on each picked client.
        3. `check_update` for each client's update, then `aggregate`, on the server.
        4. `release` on the server, then `predictor` on each client that is evaluated.

    The two halves may run on different machines, and a run may resume in another process. So keep
    nothing on `self`: all that lasts is a `State` that these functions take and return. Never
    change a `State` in place.

    Attributes:
        pools_data: whether clients send raw samples to the server. A real site refuses such a
            method.
        answers_any_class: whether predictions choose among all outputs, and not only among the
            classes trained so far.
    """

    pools_data: ClassVar[bool] = False
    answers_any_class: ClassVar[bool] = False

    @property
    def personal(self) -> bool:
        """This is true if `predictor` needs the client's own state."""
        return False

    @property
    def has_shared_model(self) -> bool:
        """This is true if `predictor` is of use without a client's own state."""
        return not self.personal

    @property
    def aggregates_in_turn(self) -> bool:
        """This is true if `aggregate` only iterates over the updates, once, and copes with none.

        It then gets each update as it arrives, so that the memory which a round takes does not grow
        with the number of picked clients.
        """
        return False

    @property
    def learns_in_one_turn(self) -> bool:
        """This is true if a client's second turn at a task adds nothing to its first."""
        return False

    @property
    def only_slices_inputs(self) -> bool:
        """This is true if `train` uses `Job.x` only by its length and by slices of its rows.

        A table's inputs are then made a slice at a time, and are never in memory together.
        """
        return False

    @property
    def learns_from_sums(self) -> bool:
        """This is true if `train` reads only `Job.sums`, so that no stand-in need be drawn."""
        return False

    @property
    def fits_exact_rows(self) -> bool:
        """This is true if, under privacy, `fit_personal` makes the client's own state.

        That state goes only to `fit_personal` and `predictor`, and `train` gets an empty one.
        """
        return False

    @property
    def unused_under_privacy(self) -> tuple[str, ...]:
        """These options have no effect under privacy, so a new private run refuses them."""
        return ()

    def with_privacy(self) -> "Method":
        """Return the method that runs in this one's place under privacy.

        By default that is the method itself, which then trains on a stand-in for the real rows.

        Raises:
            UserError: if one of its options cannot work under privacy.
        """
        return self

    def shares_threads(self, setup: Setup) -> bool:
        """Return whether clients may train side by side in threads, in this setup.

        They may if neither the method nor the model draws from a global random generator. A user's
        class is taken to draw, unless its own body says `draws_globally = False`.
        """
        return not (_draws_globally(type(self)) or _draws_globally(type(setup.architecture)))

    def seeded(self, setup: Setup, *keys: str | int) -> AbstractContextManager[None]:
        """Return the context in which the federation runs each step of the method.

        It seeds the global random generators, so that dropout and the like are reproducible. It
        does nothing where the method `shares_threads`.

        Args:
            setup: the run's constants.
            *keys: what names the step, such as its purpose, the round and the client.
        """
        if self.shares_threads(setup):
            return nullcontext()
        return seeded_globals(setup.device, setup.seed, *keys)

    # The server's half.

    @abstractmethod
    def initial(self, setup: Setup) -> State:
        """Return the server's state before the first round.

        Raises:
            UserError: if the method cannot work in this `setup`.
        """

    def broadcast(self, server: State) -> State:
        """Return what every picked client gets as `Job.shared`, given the server's state.

        By default that is the whole state.
        """
        return server

    def instructions(
        self, setup: Setup, server: State, memory: Memory, client: str, task: int
    ) -> State:
        """Return what only one picked client gets, as `Job.instructions`. By default it is empty.

        Args:
            setup: the run's constants.
            server: the server's state.
            memory: what `aggregate` has stored on disk.
            client: the client's name.
            task: the number of the task that it is about to train on.
        """
        return State()

    @abstractmethod
    def check_update(self, setup: Setup, server: State, update: Update) -> None:
        """Check that `aggregate` can use an update, since clients are not trusted.

        Args:
            setup: the run's constants.
            server: the server's state as the round began.
            update: one client's update. Its arrays are already known to be finite.

        Raises:
            BadUpdate: if the update must be left out. `require_like` makes the usual checks.
        """

    @abstractmethod
    def aggregate(
        self, setup: Setup, server: State, memory: Memory, updates: Sequence[Update], round_: int
    ) -> State:
        """Return the server's next state.

        Args:
            setup: the run's constants.
            server: the server's state as the round began.
            memory: states on disk by key, for what is too large to keep in the server's state. What
                is put there counts only if the round is accepted.
            updates: the updates that passed `check_update`, sorted by client. There is at least
                one, unless the method `aggregates_in_turn`.
            round_: the number of the round.
        """

    def release(self, server: State) -> State:
        """Return what a client needs to predict, given the server's state.

        By default that is the whole state. It becomes the `model` of `predictor`.
        """
        return server

    def without(
        self, setup: Setup, server: State, memory: Memory, client: str, others: Iterable[Update]
    ) -> Remainder:
        """Return the server as it would be if one client had never trained, for a withdrawal.

        Args:
            setup: the run's constants.
            server: the server's present state.
            memory: what `aggregate` has stored on disk. What is put there must have a new key.
            client: the name of the client to take out.
            others: unless `setup.real_sites`, an update for each task that another client trained
                on, except those that `can_correct`, as the method has them already. Each is made
                on demand, from the initial state.

        Raises:
            UserError: with the reason, if the client's part cannot be taken out. That is the
                default.
        """
        raise UserError(
            "every round's training starts from the weights of the rounds before, so no part of "
            "the model is one site's alone"
        )

    def widened(self, setup: Setup, server: State, memory: Memory, capacity_before: int) -> State:
        """Return the server's state with room for more classes. The others' scores stay the same.

        A client's own state is not told. So `train` and `predictor` must take one that was made
        for fewer classes.

        Args:
            setup: the run's constants, with the new capacity.
            server: the server's state.
            memory: what `aggregate` has stored on disk. It must not be changed here.
            capacity_before: the capacity that `server` was made for.

        Raises:
            UserError: if the method cannot grow. That is the default.
        """
        raise UserError(f"{type(self).__name__} does not define `widened`")

    def can_correct(self, setup: Setup, server: State, client: str, task: int) -> bool:
        """Return whether a client's updates on a task can be replaced. By default they cannot.

        If they can, and the task's data changes, the client gets a turn that `corrects` it.
        """
        return False

    def instructions_to_correct(
        self, setup: Setup, server: State, memory: Memory, client: str, task: int
    ) -> State:
        """Return the `instructions` for a turn that corrects a task. The arguments are the same."""
        return self.instructions(setup, server, memory, client, task)

    def contributions(self, server: State) -> dict[str, Contribution]:
        """Return, by client, what its data does for the others, if the method can tell."""
        return {}

    def choices_made(self, setup: Setup, server: State) -> str | None:
        """Return a line for the end of a run on what the method chose by itself, if anything."""
        return None

    def illustrate(self, setup: Setup, server: State, count: int) -> dict[int, np.ndarray]:
        """Return up to `count` synthetic samples of each class, if the method can make any."""
        return {}

    # The client's half.

    @abstractmethod
    def train(self, setup: Setup, job: Job) -> Trained:
        """Train one client for one turn.

        Args:
            setup: the run's constants.
            job: the client's data and state, and what the server sent it.

        Returns:
            What the client sends, what it keeps, and its loss.
        """

    def fit_personal(self, setup: Setup, job: Job) -> State:
        """Return the client's own state after one more task, if the method `fits_exact_rows`.

        The state never leaves the client. By default it stays as it was.

        Args:
            setup: the run's constants.
            job: the task's real rows, and as its `state` what this function last returned.
        """
        return job.state

    def train_together(self, setup: Setup, jobs: Sequence[Job]) -> list[Trained | Exception]:
        """Train several clients, at the same time where the method `shares_threads`.

        Returns:
            For each of `jobs`, in order, its result or the exception that it raised. One client's
            failure does not stop the others.
        """

        def attempt(job: Job) -> Trained | Exception:
            try:
                with self.seeded(setup, "train", job.round, job.client):
                    return self.train(setup, job)
            except Exception as error:
                return error

        if setup.workers == 1 or len(jobs) == 1 or not self.shares_threads(setup):
            return [attempt(job) for job in jobs]
        pool = ThreadPoolExecutor(
            setup.workers,
            thread_name_prefix="client",
            initializer=torch.set_num_threads,
            initargs=(torch.get_num_threads(),),
        )
        try:
            return list(pool.map(attempt, jobs))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C need not wait for them

    def encode(self, setup: Setup, x: Tensor) -> Tensor:
        """Return the inputs `x` as the predictor takes them. By default they are unchanged.

        The transformation must never change during a run, because evaluation keeps its result.
        """
        return x

    @abstractmethod
    def predictor(self, setup: Setup, model: State, own: State) -> Predictor:
        """Return the function that scores inputs. That function must draw no random numbers.

        Args:
            setup: the run's constants.
            model: what `release` returned.
            own: the client's own state. It is empty unless the method is `personal` and the client
                has trained.

        Returns:
            A function of a batch of encoded inputs and the number of their task, which gives
            `setup.capacity` scores for each input. The highest score among the classes in play is
            the prediction.
        """


def is_built_in(kind: type) -> bool:
    """Return whether a class is one of faircfl's own methods or models, and not a user's."""
    return kind.__module__.startswith("continual.")


def _draws_globally(kind: type) -> bool:
    # A subclass does not inherit the promise, since its own code may break it.
    return bool(vars(kind).get("draws_globally", not is_built_in(kind)))


def require_like(arrays: Mapping[str, np.ndarray], template: Mapping[str, np.ndarray]) -> None:
    """Check that arrays have the names, shapes and types of a template's.

    Args:
        arrays: what a client sent.
        template: arrays of the expected form. Their values do not matter.

    Raises:
        BadUpdate: if the form differs, or if a batch norm's running variance is negative.
    """
    if unmatched := arrays.keys() ^ template.keys():
        name = min(unmatched)
        raise BadUpdate(f"{'unexpected' if name in arrays else 'missing'} array {name!r}")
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
    """Return the weighted mean of several models' parameters and buffers.

    Integer arrays, such as batch norm's count of batches, take the maximum instead.

    Args:
        models: each model's arrays by name. All have the same names and shapes.
        weights: how much each model counts. They need not add up to 1.
    """
    shares = [weight / sum(weights) for weight in weights]
    merged = {}
    for name, first in models[0].items():
        if np.issubdtype(first.dtype, np.integer):
            merged[name] = np.asarray(np.max([model[name] for model in models], axis=0))
        else:
            terms = (share * model[name] for share, model in zip(shares, models, strict=True))
            merged[name] = np.asarray(sum(terms), dtype=first.dtype)
    return merged
