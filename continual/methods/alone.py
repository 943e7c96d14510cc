"""The control in which every client runs the chosen method as a federation of one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from conf import plugins
from conf.schema import Config
from continual.memory import RoundMemory
from continual.methods.base import Job, Method, Predictor, Setup, Trained, Update, require_like
from continual.state import Memory, State, first_non_finite, prefixed, under
from continual.storage import Shelf

# Within the folder of the clients' states.
MEMORY_FOLDER = "alone"


def method_of(config: Config, shelf: Shelf | None = None) -> Method:
    """The run's method. Only a client that trains needs the `shelf`."""
    method: Method = plugins.build("method", config.method)
    return Alone(method, shelf) if config.train_alone else method


@dataclass(frozen=True)
class Alone(Method):
    """A client plays both halves of `method`, and sends nothing.

    client:  server.* and client.*, with the values `server` and `client`: the two halves' states;
             `known`: the classes that it has trained on; `memory`: its versions on the shelf
    """

    method: Method
    shelf: Shelf | None = None

    @property
    def personal(self) -> bool:
        return True

    def initial(self, setup: Setup) -> State:
        self.method.initial(setup)  # it refuses a setup in which it cannot work
        return State()

    def check_update(self, setup: Setup, server: State, update: Update) -> None:
        require_like(update.state.arrays, {})

    def aggregate(
        self, setup: Setup, server: State, memory: Memory, updates: Sequence[Update], round_: int
    ) -> State:
        return server

    def train(self, setup: Setup, job: Job) -> Trained:
        if self.shelf is None:
            raise ValueError("a client that trains alone needs a shelf for the method's memory")
        method, (server, own) = self.method, self._halves(setup, job.state)
        known = job.state.values.get("known", [])
        versions = dict(job.state.values.get("memory", {}))
        memory = RoundMemory(self.shelf, versions, prefix=f"{job.client}\n")
        brief = method.brief(setup, server, memory, job.client, job.task)
        shared = method.broadcast(server)
        sent, own = method.train(
            setup, replace(job, known=tuple(known), shared=shared, brief=brief, state=own)
        )
        update = Update(job.client, job.task, job.classes, len(job.y), sent)
        server = method.aggregate(setup, server, memory, [update], job.round)
        arrays = prefixed("server", server.arrays) | prefixed("client", own.arrays)
        if first_non_finite(server.arrays) is not None:
            raise FloatingPointError("training diverged")
        memory.keep(job.round)
        values = {"server": server.values, "client": own.values, "memory": versions}
        return Trained(State(), State(arrays, values | {"known": sorted({*known, *job.classes})}))

    def train_together(self, setup: Setup, jobs: Sequence[Job]) -> list[Trained | Exception]:
        # Threads that capture CUDA graphs would spoil one another's.
        on_cpu = setup.device.type == "cpu"
        return super().train_together(setup if on_cpu else replace(setup, workers=1), jobs)

    def encode(self, setup: Setup, x: Tensor) -> Tensor:
        return self.method.encode(setup, x)

    def predictor(self, setup: Setup, model: State, own: State) -> Predictor:
        server, client = self._halves(setup, own)
        personal = client if self.method.personal else State()
        return self.method.predictor(setup, self.method.release(server), personal)

    def _halves(self, setup: Setup, state: State) -> tuple[State, State]:
        if not state.values:
            return self.method.initial(setup), State()
        server, client = (
            State(under(half, state.arrays), state.values[half]) for half in ("server", "client")
        )
        return server, client
