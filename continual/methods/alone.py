"""The control in which every client runs the chosen method as a federation of one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from torch import Tensor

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
from continual.runtime.memory import RoundMemory
from continual.runtime.storage import StateStore
from continual.state import Memory, State, TypedState, first_non_finite
from faircfl.core.errors import Diverged, UserError

# Within the folder of the clients' states.
MEMORY_FOLDER = "alone"


@dataclass(frozen=True)
class AloneState(TypedState):
    server: State
    client: State
    memory: dict[str, list[int]] = field(default_factory=dict)  # its versions in the store
    known: list[int] = field(default_factory=list)  # the classes that it has trained on


@dataclass(frozen=True)
class Alone(Method):
    """A client plays both halves of `method`, and sends nothing."""

    method: Method
    store: StateStore | None = None

    @property
    def personal(self) -> bool:
        return True

    def shares_threads(self, setup: Setup) -> bool:
        return self.method.shares_threads(setup)

    def initial(self, setup: Setup) -> State:
        self.method.initial(setup)  # it refuses a setup in which it cannot work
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

    def train(self, setup: Setup, job: Job) -> Trained:
        if self.store is None:
            raise ValueError("a client that trains alone needs a store for the method's memory")
        method, state = self.method, self._state(setup, job.state)
        versions, known = dict(state.memory), tuple(state.known)
        memory = RoundMemory(self.store, versions, prefix=f"{job.client}\n")
        told = method.instructions(setup, state.server, memory, job.client, job.task)
        shared = method.broadcast(state.server)
        own = replace(job, known=known, shared=shared, instructions=told, state=state.client)
        sent, kept = trained = method.train(setup, own)
        update = Update(job.client, job.task, job.classes, len(job.y), sent, trained.loss)
        server = method.aggregate(setup, state.server, memory, [update], job.round)
        if first_non_finite(server.arrays) is not None:
            raise Diverged("training diverged")
        memory.keep(job.round)
        state = AloneState(server, kept, versions, sorted({*known, *job.classes}))
        return Trained(State(), state.pack(), trained.loss)

    def train_together(self, setup: Setup, jobs: Sequence[Job]) -> list[Trained | Exception]:
        # Threads that capture CUDA graphs would spoil one another's.
        on_cpu = setup.device.type == "cpu"
        return super().train_together(setup if on_cpu else replace(setup, workers=1), jobs)

    def encode(self, setup: Setup, x: Tensor) -> Tensor:
        return self.method.encode(setup, x)

    def predictor(self, setup: Setup, model: State, own: State) -> Predictor:
        state = self._state(setup, own)
        personal = state.client if self.method.personal else State()
        return self.method.predictor(setup, self.method.release(state.server), personal)

    def _state(self, setup: Setup, state: State) -> AloneState:
        if state.values:
            return AloneState.of(state)
        with self.seeded(setup, "initial"):
            return AloneState(self.method.initial(setup), State())
