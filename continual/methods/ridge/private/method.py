"""This module holds the private ridge: clients send their noisy sums, and the server solves."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from continual.data.scaling import require_describable
from continual.methods.base import (
    Contribution,
    Job,
    Method,
    Predictor,
    Remainder,
    Setup,
    Trained,
    Update,
    require_like,
)
from continual.methods.class_weights import class_weights
from continual.methods.ridge.ordered_features import OrderedFeatures, cached_ordered_features
from continual.methods.ridge.personal import OwnSums, Shared, chosen_features
from continual.methods.ridge.private.checks import check_release
from continual.methods.ridge.private.harm import contributions_of
from continual.methods.ridge.private.ledger import Ledger, Tasks
from continual.methods.ridge.private.own_rows import Batch, PersonalState
from continual.methods.ridge.private.solution import Solution, solve
from continual.methods.ridge.table_features import TableFeatures, table_features
from continual.privacy.coordinates import ImageCoordinates, coordinates_of
from continual.privacy.moments import Moments
from continual.state import Memory, State, TypedState

OWN_FEATURES = 3072  # among which those of a personal head are chosen
ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class PrivateServer(TypedState):
    """The server keeps its solution. The sums themselves are in its memory.

    Attributes:
        solution: the packed `Solution`.
        tasks: the tasks whose releases it has.
        contributions: for each client, the fields of its `Contribution`.
    """

    solution: State
    tasks: Tasks = field(default_factory=dict)
    contributions: dict[str, dict[str, Any]] = field(default_factory=dict)

    def has(self, client: str, task: int) -> bool:
        return str(task) in self.tasks.get(client, {})


@dataclass(frozen=True)
class PrivateRidge(Method):
    """This is what `Ridge.with_privacy` returns. Its shared model is linear in the coordinates.

    The noise decides its penalty, and the release its features, so it has few of `Ridge`'s options.

    Attributes:
        edges: whether images are described by their edges too, and not only by their pixels.
        balance: the power of the class weights that multiply the odds, as in `Ridge`.
        personalise: whether each client weighs and corrects the shared model on its exact rows.
    """

    edges: bool = True
    balance: float = 0.4
    personalise: bool = False

    @property
    def personal(self) -> bool:
        return self.personalise

    @property
    def fits_exact_rows(self) -> bool:
        return self.personalise

    @property
    def has_shared_model(self) -> bool:
        return True

    @property
    def learns_from_sums(self) -> bool:
        return True

    @property
    def aggregates_in_turn(self) -> bool:
        return True

    @property
    def learns_in_one_turn(self) -> bool:
        return True

    @property
    def only_slices_inputs(self) -> bool:
        return True

    def initial(self, setup: Setup) -> State:
        require_describable(setup.spec)
        width = len(coordinates_of(setup.spec).centre)
        return PrivateServer(Solution.empty(width, setup.capacity).pack()).pack()

    def broadcast(self, server: State) -> State:
        return State()

    def instructions(
        self, setup: Setup, server: State, memory: Memory, client: str, task: int
    ) -> State:
        """Tell a client whether the server still wants the sums of its task."""
        return State(values={"wanted": not PrivateServer.of(server).has(client, task)})

    def can_correct(self, setup: Setup, server: State, client: str, task: int) -> bool:
        return PrivateServer.of(server).has(client, task)

    def instructions_to_correct(
        self, setup: Setup, server: State, memory: Memory, client: str, task: int
    ) -> State:
        return State(values={"wanted": True})

    def train(self, setup: Setup, job: Job) -> Trained:
        """Send the task's noisy sums as they are, if they are wanted."""
        if job.sums is None:
            raise ValueError("the private ridge needs a job with noisy sums")
        return Trained(job.sums.pack() if job.instructions.values["wanted"] else State(), State())

    def fit_personal(self, setup: Setup, job: Job) -> State:
        """Put the task's exact sums in place of any that the state has of it."""
        batches = self._batches(setup, job)
        return PersonalState.of(job.state).with_task(job.task, batches, setup.capacity).pack()

    def check_update(self, setup: Setup, server: State, update: Update) -> None:
        """Check that the update has the right form, and that rows and noise could have made it."""
        if update.corrects or not PrivateServer.of(server).has(update.client, update.task):
            check_release(update, coordinates_of(setup.spec), setup.capacity)
        else:
            require_like(update.state.arrays, {})

    def aggregate(
        self, setup: Setup, server: State, memory: Memory, updates: Iterable[Update], round_: int
    ) -> State:
        """Add any new releases to the stored ones, and solve again."""
        ledger, has_changed = self._ledger(setup, server, memory), False
        for update in updates:
            if update.state.arrays:
                ledger.enter(update)
                has_changed = True
        return self._solved(setup, ledger) if has_changed else server

    def without(
        self, setup: Setup, server: State, memory: Memory, client: str, others: Iterable[Update]
    ) -> Remainder:
        """Return the solution of the other clients' sums, which the memory has."""
        ledger = self._ledger(setup, server, memory)
        dropped = ledger.remove(client)
        held = (classes for tasks in ledger.tasks.values() for classes in tasks.values())
        return Remainder(self._solved(setup, ledger), sorted(set().union(*held)), dropped)

    def widened(self, setup: Setup, server: State, memory: Memory, capacity_before: int) -> State:
        state = PrivateServer.of(server)
        solution = Solution.of(state.solution).widened(setup.capacity)
        return replace(state, solution=solution.pack()).pack()

    def contributions(self, server: State) -> dict[str, Contribution]:
        stored = PrivateServer.of(server).contributions
        return {client: Contribution(**fields) for client, fields in stored.items()}

    def release(self, server: State) -> State:
        return PrivateServer.of(server).solution

    def choices_made(self, setup: Setup, server: State) -> str | None:
        state = PrivateServer.of(server)
        if not state.tasks:
            return None
        penalty = Solution.of(state.solution).penalty
        return f"Private ridge is linear, with a penalty of {penalty:.2g} times the mean variance."

    def encode(self, setup: Setup, x: Tensor) -> Tensor:
        """Return the samples' coordinates and a constant, and then a personal head's features."""
        parts = [coordinates_of(setup.spec).encode(x), x.new_ones((x.shape[0], 1))]
        if self.personalise:
            features = self._own_features(setup)
            columns, scales = chosen_features(features.plain, features.size)
            own = features(x).index_select(1, torch.from_numpy(columns).to(x.device))
            parts.append(own * torch.from_numpy(scales).to(x.device))
        return torch.cat(parts, 1)

    def predictor(self, setup: Setup, model: State, own: State) -> Predictor:
        """Return the linear classifier: the shared one, or with the client's own correction."""
        solution, total = Solution.of(model), PersonalState.of(own).total
        weights = (
            self._personal_weights(setup, solution, total) if total.arrays else solution.weights
        )
        on_device = torch.from_numpy(weights.astype(np.float32)).to(setup.device)
        return lambda x, task: x[:, : len(weights)] @ on_device

    def _personal_weights(self, setup: Setup, solution: Solution, total: State) -> np.ndarray:
        features = self._own_features(setup)
        columns, _ = chosen_features(features.plain, features.size)
        first_wave_block = features.blocks[: features.plain].max() + 1
        blocks = np.minimum(features.blocks[columns], first_wave_block)
        # The noisy sums cannot tell the shared model's error, so the head is told the largest.
        shared = Shared(solution.fitted, error=1.0, leverage=solution.leverage)
        sums = OwnSums.of(total).for_classes(solution.fitted.shape[1])
        trust, correction = sums.head(shared, blocks, features.first_penalty)
        return np.vstack([trust * solution.fitted, correction])

    def _own_features(self, setup: Setup) -> TableFeatures | OrderedFeatures:
        spec, where = setup.spec, (setup.seed, setup.device)
        layout = None if spec.scaled else spec.table
        if layout and (found := table_features(layout, *where, OWN_FEATURES)):
            return found
        return cached_ordered_features(spec, *where, OWN_FEATURES, self.edges, True)

    def _batches(self, setup: Setup, job: Job) -> Iterator[Batch]:
        y, shared = job.y.cpu().numpy(), len(coordinates_of(setup.spec).centre) + 1
        for start in range(0, len(y), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            encoded = np.nan_to_num(self.encode(setup, job.x[rows]).cpu().numpy(), False, 0, 0, 0)
            labels = np.equal.outer(y[rows], range(setup.capacity))
            yield Batch(encoded[:, shared:], encoded[:, :shared], labels)

    def _ledger(self, setup: Setup, server: State, memory: Memory) -> Ledger:
        return Ledger(PrivateServer.of(server).tasks, memory, coordinates_of(setup.spec))

    def _solved(self, setup: Setup, ledger: Ledger) -> State:
        """Judge the clients, and return the server's state with the unflagged ones' solution."""
        if not ledger:
            return self.initial(setup)
        coordinates = coordinates_of(setup.spec)
        total = Moments.pooled(ledger.values(), coordinates)
        contributions = contributions_of(ledger, total, coordinates)
        flagged = {client for client, each in contributions.items() if each.harm}
        kept = [client for client in ledger if client not in flagged]
        if flagged:
            total = Moments.pooled((ledger[client] for client in kept), coordinates)
        sums = total.by_class(coordinates)
        if isinstance(coordinates, ImageCoordinates) and not self.edges:
            sums = sums.first(coordinates.frequencies)
        counts = np.bincount(sums.labels, sums.rows, setup.capacity)
        tasks = sorted(held for client in kept for held in ledger.tasks[client].values())
        worth = class_weights(tasks, counts) ** self.balance
        solution = solve(sums, worth, len(coordinates.centre))
        by_client = {client: each._asdict() for client, each in contributions.items()}
        return PrivateServer(solution.pack(), ledger.tasks, by_client).pack()
