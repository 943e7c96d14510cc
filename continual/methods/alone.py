"""This module holds the control in which each client runs the method as a federation of one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from torch import Tensor
from torch.nn import functional as F

from continual.methods.base import (
    Job,
    Method,
    Predictor,
    Remainder,
    Setup,
    Trained,
    Update,
    require_like,
)
from continual.methods.scratch_memory import ScratchMemory
from continual.methods.widening import NEVER_LEARNT
from continual.runtime.memory import RoundMemory
from continual.runtime.storage import StateStore
from continual.state import Memory, State, TypedState, first_non_finite
from faircfl.core.errors import Diverged, UserError

# The methods' memories lie in this folder, within that of the clients' states.
MEMORY_FOLDER = "alone"
# Once the capacity has grown, the server's state has the one that the run began with, by this name.
FIRST_CAPACITY = "first_capacity"


@dataclass(frozen=True)
class AloneState(TypedState):
    """A client that trains alone keeps the states of both halves of its method.

    Attributes:
        server: the state of the server's half.
        client: the state of the client's half.
        memory: for each key of the method's memory, the rounds whose versions are in the store.
        known: the classes that the client has trained on.
        capacity: the capacity that these states were made for. None is the run's first.
    """

    server: State
    client: State
    memory: dict[str, list[int]] = field(default_factory=dict)
    known: list[int] = field(default_factory=list)
    capacity: int | None = None


@dataclass(frozen=True)
class Alone(Method):
    """Each client plays both halves of another method, and sends no weights.

    Attributes:
        method: the method that each client runs.
        store: where the clients keep that method's memory. Only training needs it.
    """

    method: Method
    store: StateStore | None = None

    @property
    def personal(self) -> bool:
        return True

    @property
    def learns_in_one_turn(self) -> bool:
        return self.method.learns_in_one_turn

    @property
    def only_slices_inputs(self) -> bool:
        return self.method.only_slices_inputs

    def shares_threads(self, setup: Setup) -> bool:
        return self.method.shares_threads(setup)

    def initial(self, setup: Setup) -> State:
        self.method.initial(_inner(setup))  # it refuses a setup in which it cannot work
        return State()

    def check_update(self, setup: Setup, server: State, update: Update) -> None:
        require_like(update.state.arrays, {})

    def aggregate(
        self, setup: Setup, server: State, memory: Memory, updates: Sequence[Update], round_: int
    ) -> State:
        return server

    def without(
        self, setup: Setup, server: State, memory: Memory, client: str, others: Iterable[Update]
    ) -> Remainder:
        raise UserError("each site trained alone, so there is no shared model to take it out of")

    def widened(self, setup: Setup, server: State, memory: Memory, capacity_before: int) -> State:
        """Check that the method can grow. Each client widens its own states when it next trains."""
        first, initial = self._unpacked(replace(setup, capacity=capacity_before), server, State())
        self.method.widened(_inner(setup), initial.server, ScratchMemory(), first.capacity)
        return State(values={FIRST_CAPACITY: first.capacity})

    def train(self, setup: Setup, job: Job) -> Trained:
        """Play a whole round of the method, with this client as the only one picked."""
        if self.store is None:
            raise ValueError("a client that trains alone needs a store for the method's memory")
        method, setup = self.method, _inner(setup)
        made_for, state = self._unpacked(setup, job.shared, job.state)
        versions, known = dict(state.memory), tuple(state.known)
        memory = RoundMemory(self.store, versions, prefix=f"{job.client}\n")
        if made_for.capacity < setup.capacity:
            widened = method.widened(setup, state.server, memory, made_for.capacity)
            state = replace(state, server=widened)
        instructions = method.instructions(setup, state.server, memory, job.client, job.task)
        shared = method.broadcast(state.server)
        inner_job = replace(
            job, known=known, shared=shared, instructions=instructions, state=state.client
        )
        trained = method.train(setup, inner_job)
        update = Update(job.client, job.task, job.classes, len(job.y), trained.update, trained.loss)
        server = method.aggregate(setup, state.server, memory, [update], job.round)
        if first_non_finite(server.arrays) is not None:
            raise Diverged("training diverged")
        memory.commit(job.round)
        learnt = sorted({*known, *job.classes})
        state = AloneState(server, trained.state, versions, learnt, setup.capacity)
        return Trained(State(), state.pack(), trained.loss)

    def train_together(self, setup: Setup, jobs: Sequence[Job]) -> list[Trained | Exception]:
        if setup.device.type != "cpu":
            # Threads that capture CUDA graphs would spoil one another's.
            setup = replace(setup, workers=1)
        return super().train_together(setup, jobs)

    def encode(self, setup: Setup, x: Tensor) -> Tensor:
        return self.method.encode(setup, x)

    def predictor(self, setup: Setup, model: State, own: State) -> Predictor:
        made_for, state = self._unpacked(setup, model, own)
        personal = state.client if self.method.personal else State()
        predict = self.method.predictor(made_for, self.method.release(state.server), personal)
        if added := setup.capacity - made_for.capacity:
            return lambda x, task: F.pad(predict(x, task), (0, added), value=NEVER_LEARNT)
        return predict

    def _unpacked(self, setup: Setup, server: State, own: State) -> tuple[Setup, AloneState]:
        """Return the setup that a client's state was made for, and that state.

        Until the client has trained, it is the method's initial state as the run began.
        """
        state, first_capacity = (
            AloneState.of(own),
            server.values.get(FIRST_CAPACITY, setup.capacity),
        )
        made_for = replace(_inner(setup), capacity=state.capacity or first_capacity)
        if own.values:
            return made_for, state
        with self.seeded(setup, "initial"):
            return made_for, AloneState(self.method.initial(made_for), State())


def _inner(setup: Setup) -> Setup:
    """Return the method's setup. Nothing is withdrawn or corrected, so it need keep no parts."""
    return replace(setup, real_sites=False, natural_tasks=False)
