"""This module holds the ridge method: clients send sums once a task, and the server solves."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Annotated

import numpy as np
import scipy.linalg
import torch
from pydantic import Field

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
from continual.methods.ridge import undivided
from continual.methods.ridge.checks import check_sums
from continual.methods.ridge.equalising import GroupSums
from continual.methods.ridge.features import KernelFeatures, cached_kernel_features
from continual.methods.ridge.ledger import Ledger
from continual.methods.ridge.ordered_features import OrderedFeatures, cached_ordered_features
from continual.methods.ridge.personal import OwnSums, Shared, chosen_features
from continual.methods.ridge.private.method import PrivateRidge
from continual.methods.ridge.products import Products, is_worth_factoring
from continual.methods.ridge.relevance import fit_by_relevance
from continual.methods.ridge.server_state import ServerState
from continual.methods.ridge.sums import GROUPS, Sums, with_classes
from continual.methods.ridge.table_features import TableFeatures, table_features
from continual.methods.ridge.tuning import best_fit
from continual.state import Arrays, Memory, State, prefixed, under
from faircfl.config.fields import Positive, Share, Weight
from faircfl.core.errors import UserError

MAX_FEATURES = 15_000  # whose sums just fit the default faults.max_reply_mb
ROWS_AT_ONCE = 4096
LOWEST_OWN_SCORE = 0.05  # bounds the lift of a class that the features cannot describe
# The private ridge would bypass a subclass's own version of any of these.
_LEARNING = ("train", "check_update", "aggregate", "encode", "predictor")


@dataclass(frozen=True)
class Ridge(Method):
    """This method is ridge regression on fixed features, solved from the clients' sums.

    With Φ the features and Y the one-hot labels, the weights are (ΦᵀΦ + λI)⁻¹ ΦᵀY. A client sends
    its ΦᵀΦ, ΦᵀY and class counts once in each task, and the server adds them up. The result equals
    training on all the data at once. The run's model is not used.

    Where the data names the clients or the periods, the server keeps each task's sums apart. It
    can then correct any task, and it leaves out a client that clearly harms the others.

    This class has a fixed kernel and penalty by default, while `TunedRidge` chooses them.

    Attributes:
        features: the most features that are used. A small table gets fewer. A client sends
            up to 2 × features² bytes once a task.
        penalty: λ. None chooses it from the sums, and for a table one for each column.
        sharpness: γ in the Gaussian kernel exp(-γ |a - b|²) that random Fourier features
            approximate (Rahimi and Recht, 2007). None gives a constant, linear terms and waves from
            smooth to sharp, and chooses how many to use. Text has words in place of waves, and a
            table has ramps beside the linear terms.
        edges: whether images are described by their edges, and not their pixels.
        upright: whether grey images are centred, and their slant removed.
        balance: the power of the class weights that multiply the scores. At 1 every task of every
            client counts alike, and at 0 every sample does.
        lift: how far classes that lose to others are raised. At 1 every class has the same mean
            score on its own samples, and 0 raises none.
        personalise: whether each client weighs and corrects the shared model on its own data.
        equalise: how firmly the groups of `data.group` are given the same mean scores within a
            class. 0 turns that off.
    """

    features: Annotated[int, Field(ge=1, le=MAX_FEATURES)] = 3072
    penalty: Positive | None = 0.003
    sharpness: Positive | None = 0.7
    edges: bool = True
    upright: bool = True
    balance: Share = 0.4
    lift: Share = 0.5
    personalise: bool = field(default=False, kw_only=True)
    equalise: Weight = field(default=0.0, kw_only=True)

    @property
    def personal(self) -> bool:
        return self.personalise

    @property
    def has_shared_model(self) -> bool:
        return True

    @property
    def aggregates_in_turn(self) -> bool:
        # A subclass's own `aggregate` may need the sequence that `Method` promises.
        return type(self).aggregate is Ridge.aggregate

    @property
    def learns_in_one_turn(self) -> bool:
        return type(self).train is Ridge.train and type(self).aggregate is Ridge.aggregate

    @property
    def only_slices_inputs(self) -> bool:
        return type(self).train is Ridge.train

    @property
    def unused_under_privacy(self) -> tuple[str, ...]:
        if not isinstance(self.with_privacy(), PrivateRidge):
            return ()
        used = {option.name for option in fields(PrivateRidge)}
        return tuple(option.name for option in fields(self) if option.name not in used)

    def with_privacy(self) -> Method:
        """Return the private ridge, or for a subclass that has code of its own, that subclass."""
        if self.equalise:
            raise UserError(
                "method.equalise needs exact sums by group, which privacy does not release. "
                "Set method.equalise=0."
            )
        if any(getattr(type(self), name) is not getattr(Ridge, name) for name in _LEARNING):
            return self
        return PrivateRidge(self.edges, self.balance, self.personalise)

    def initial(self, setup: Setup) -> State:
        if self.equalise and not setup.grouped:
            raise UserError("method.equalise needs data.group, the column that names the groups")
        if self.features < 2 and self.sharpness is None:
            raise UserError("method.features must be 2 or more: the first is a constant")
        weights = np.zeros((self._features(setup).size, setup.capacity), np.float32)
        return ServerState(weights, {}, []).pack()

    def broadcast(self, server: State) -> State:
        return State()

    def instructions(
        self, setup: Setup, server: State, memory: Memory, client: str, task: int
    ) -> State:
        """Tell a client whether the server still wants the sums of its task."""
        return State(values={"wanted": ServerState.of(server).lacks(client, task)})

    def can_correct(self, setup: Setup, server: State, client: str, task: int) -> bool:
        return ServerState.of(server).has_part(client, task)

    def instructions_to_correct(
        self, setup: Setup, server: State, memory: Memory, client: str, task: int
    ) -> State:
        """Ask for a task's sums again, and help the client to take the old ones out of its head.

        The client gets the sums of its other tasks to start from. If some of those are undivided,
        it gets the old sums of this task to subtract, which is less exact.
        """
        if not self.personalise:
            return State(values={"wanted": True})
        state = ServerState.of(server)
        subtract = client in state.sent
        tasks = [task] if subtract else [each for each in state.parts[client] if each != task]
        sums = Ledger(state, memory, setup.capacity).sums_of((client, each) for each in tasks)
        own = OwnSums.out_of(sums, *self._chosen_features(setup)).pack()
        return State(own.arrays, own.values | {"wanted": True, "subtract": subtract})

    def train(self, setup: Setup, job: Job) -> Trained:
        """Send the task's sums if they are wanted, and add them to a personal head's own."""
        if not job.instructions.values["wanted"]:
            return Trained(State(), job.state)
        y, size = job.y.cpu().numpy(), self._features(setup).size
        member = y[:, None] == np.array(job.classes)
        names, in_group = self._groups(job)
        # A subclass's own `train` or `aggregate` may rely on the products.
        may_factor = setup.natural_tasks and self.learns_in_one_turn
        products = Products(size, as_factor=may_factor and is_worth_factoring(len(y), size))
        totals = np.zeros((size, len(job.classes)), np.float32)
        group_totals = np.zeros((len(names), *totals.shape), np.float32)
        columns, scales = self._chosen_features(setup)
        own = self._own_sums_before(setup, job) if self.personalise else None
        for start in range(0, len(job.x), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            phi = self.encode(setup, job.x[rows]).cpu().numpy()
            labels = member[rows].astype(np.float32)
            products.add(phi)
            totals += phi.T @ labels
            group_totals += phi.T @ (in_group[:, rows, None] * labels)
            if own:
                one_hot = np.equal.outer(y[rows], range(setup.capacity)).astype(np.float32)
                own = own.adding(phi[:, columns] * scales, phi, one_hot)
        counts = member.sum(0, dtype=np.int64)
        sent = State(products.to_send() | {"totals": totals, "counts": counts})
        if self.equalise:
            by_group = GroupSums(group_totals, in_group.astype(np.int64) @ member, names).pack()
            sent = State(sent.arrays | prefixed(GROUPS, by_group.arrays), by_group.values)
        return Trained(sent, own.pack() if own else State())

    def check_update(self, setup: Setup, server: State, update: Update) -> None:
        """Check that the update has the right form, and that some samples could have its sums."""
        state, which = ServerState.of(server), (update.client, update.task)
        if state.lacks(*which) or (update.corrects and state.has_part(*which)):
            check_sums(update, len(state.weights), state.groups if self.equalise else None)
        else:
            require_like(update.state.arrays, {})

    def aggregate(
        self, setup: Setup, server: State, memory: Memory, updates: Iterable[Update], round_: int
    ) -> State:
        """Add any new sums to the stored ones, and solve again."""
        state, with_sums = ServerState.of(server), (each for each in updates if each.state.arrays)
        if setup.real_sites or setup.natural_tasks:
            return self._adding_parts(setup, state, memory, with_sums) or server
        return self._adding_undivided(setup, state, memory, with_sums) or server

    def without(
        self, setup: Setup, server: State, memory: Memory, client: str, others: Iterable[Update]
    ) -> Remainder:
        """Return the solution of the other clients' sums.

        They are added up afresh, since subtracting the client's would leave a trace in the
        rounding. Only a simulation's undivided sums need `others` for that.
        """
        state, sums = ServerState.of(server), self._empty_sums(setup)
        if client not in state.sent:
            undivided.add_stored(sums, state, memory)
        elif setup.real_sites:
            undivided.add_other_sites(sums, state, memory, client)
        else:
            undivided.add_other_updates(sums, state, others)
        ledger = Ledger(state, memory, setup.capacity)
        dropped = [*undivided.keys_holding(state, client), *ledger.remove(client)]
        classes = sorted(ledger.classes().union(*sums.tasks))
        sent = {name: task for name, task in state.sent.items() if name != client}
        state = replace(state, sent=sent, tasks=sums.tasks, withdrawals=state.withdrawals + 1)
        if sums.tasks:
            undivided.store(sums, state.withdrawals, memory)
        if state.parts:
            return Remainder(self._solved_with(setup, state, memory, ledger), classes, dropped)
        return Remainder(self._solved(setup, state, sums), classes, dropped)

    def widened(self, setup: Setup, server: State, memory: Memory, capacity_before: int) -> State:
        """Give the new classes weights of 0. All sums are padded when they are next read."""
        state = ServerState.of(server)
        return replace(state, weights=with_classes(state.weights, setup.capacity)).pack()

    def contributions(self, server: State) -> dict[str, Contribution]:
        stored = ServerState.of(server).contributions
        return {client: Contribution(**fields) for client, fields in stored.items()}

    def release(self, server: State) -> State:
        return State(server.arrays, dict(ServerState.of(server).fit))

    def choices_made(self, setup: Setup, server: State) -> str | None:
        """Return a line on the size and penalty that tuning chose, if either was left to it."""
        fit = ServerState.of(server).fit
        if not fit or (self.penalty and self.sharpness):
            return None
        features, size, kernel = self._features(setup), int(fit["size"]), ""
        if isinstance(features, TableFeatures):
            return f"Ridge uses {size:,} features, of which {size - features.plain:,} are waves."
        if isinstance(features, OrderedFeatures) and setup.spec.kind != "tokens":
            used = features.sharpness[: size - features.plain]
            kernel = f", with a sharpness up to {used[-1]:.2g}" if len(used) else ", all linear"
        return f"Ridge uses {size:,} features{kernel}, and a penalty of {fit['penalty']:.2g}."

    def encode(self, setup: Setup, x: torch.Tensor) -> torch.Tensor:
        """Return the samples' features, Φ."""
        return self._features(setup)(x)

    def predictor(self, setup: Setup, model: State, own: State) -> Predictor:
        """Return the linear classifier: the shared one, or with the client's own correction."""
        weights = model.arrays["weights"]
        unscaled = under("unscaled", model.arrays)
        if own.arrays and unscaled:
            features, fit = self._features(setup), model.values
            columns, scales = chosen_features(int(fit["plain"]), features.size)
            blocks = np.minimum(
                features.blocks, features.blocks[: features.plain].max(initial=0) + 1
            )
            # It is fitted before equalising, or it would learn the gap again.
            shared = Shared(unscaled["fitted"], fit["error"], fit["leverage"])
            own_sums = OwnSums.of(own).for_classes(shared.weights.shape[1])
            trust, own_weights = own_sums.head(shared, blocks[columns], features.first_penalty)
            weights = np.float32(trust) * (unscaled["fitted"] + unscaled.get("shift", 0))
            weights[columns] += scales[:, None] * own_weights
        return _linear_predictor(weights, setup)

    def _features(self, setup: Setup) -> KernelFeatures | OrderedFeatures | TableFeatures:
        spec, where = setup.spec, (setup.spec, setup.seed, setup.device)
        if self.sharpness is None:
            has_no_text = spec.kind == "vector" and not spec.scaled
            layout = spec.table if has_no_text else None
            if layout and (found := table_features(layout, *where[1:], self.features)):
                return found
            return cached_ordered_features(*where, self.features, self.edges, self.upright)
        return cached_kernel_features(
            *where, self.features, self.sharpness, self.edges, self.upright
        )

    def _groups(self, job: Job) -> tuple[list[str], np.ndarray]:
        """Return the names of the groups to equalise, and for each a mask of its samples."""
        groups = job.groups if self.equalise and job.groups is not None else np.full(len(job.y), "")
        names = np.setdiff1d(groups, [""])
        return names.tolist(), names[:, None] == groups

    def _chosen_features(self, setup: Setup) -> tuple[np.ndarray, np.ndarray]:
        features = self._features(setup)
        return chosen_features(features.plain, features.size)

    def _own_sums_before(self, setup: Setup, job: Job) -> OwnSums:
        """Return the sums of a client's personal head, without any of the job's task."""
        if job.corrects and not job.instructions.values["subtract"]:
            return OwnSums.of(job.instructions)
        if not job.state.arrays:
            columns, _ = self._chosen_features(setup)
            return OwnSums.empty(len(columns), self._features(setup).size, setup.capacity)
        own = OwnSums.of(job.state).for_classes(setup.capacity)
        return own.without(OwnSums.of(job.instructions)) if job.corrects else own

    def _empty_sums(self, setup: Setup) -> Sums:
        return Sums.empty(self._features(setup).size, setup.capacity)

    def _adding_parts(
        self, setup: Setup, state: ServerState, memory: Memory, updates: Iterable[Update]
    ) -> State | None:
        """Enter updates in the ledger. Return the server's next state, or None if none came."""
        ledger, has_changed = Ledger(state, memory, setup.capacity), False
        for update in updates:
            ledger.enter(update)
            has_changed = True
        return self._solved_with(setup, state, memory, ledger) if has_changed else None

    def _adding_undivided(
        self, setup: Setup, state: ServerState, memory: Memory, updates: Iterable[Update]
    ) -> State | None:
        """Add updates to the undivided sums. Return the next state, or None if none came."""
        sums, sent = None, dict(state.sent)
        for update in updates:
            if sums is None:  # they are large, so they are read only if there is something to add
                sums = self._empty_sums(setup)
                undivided.add_stored(sums, state, memory)
            sums.add_update(update)
            sent[update.client] = update.task
        if sums is None:
            return None
        undivided.store(sums, state.withdrawals, memory)
        return self._solved(setup, replace(state, sent=sent, tasks=sums.tasks), sums)

    def _solved_with(
        self, setup: Setup, state: ServerState, memory: Memory, ledger: Ledger
    ) -> State:
        """Close the ledger, and solve its total together with any undivided sums."""
        total, contributions = ledger.close()
        sums = total
        if state.tasks:
            sums = self._empty_sums(setup)
            undivided.add_stored(sums, state, memory)
            sums.add_packed(total.pack())
        by_client = {client: each._asdict() for client, each in contributions.items()}
        state = replace(state, parts=ledger.parts, contributions=by_client)
        return self._solved(setup, state, sums)

    def _solved(self, setup: Setup, state: ServerState, sums: Sums) -> State:
        """Return the server's state with the solution of these sums."""
        terms, fit = self._fit(setup, sums.arrays, sums.groups)
        weights = sum(terms.values(), np.zeros(()))
        worth = class_weights(sums.tasks, sums.arrays["counts"])
        weights *= worth**self.balance / _own_scores(weights, sums.arrays) ** self.lift
        return replace(
            state,
            weights=_float32(weights),
            unscaled={name: _float32(terms[name]) for name in terms} if self.personalise else {},
            fit=fit,
            groups=sums.groups.names,
        ).pack()

    def _fit(
        self, setup: Setup, sums: Arrays, groups: GroupSums
    ) -> tuple[Arrays, dict[str, float]]:
        """Return the terms that add up to the unscaled weights, and `ServerState.fit`."""
        if self.penalty and self.sharpness and not (self.personalise or self.equalise):
            return {"fitted": self._solve(sums)}, {}
        features, samples = self._features(setup), int(sums["counts"].sum())
        problem = (sums["products"], sums["totals"], samples, features.sizes)
        if isinstance(features, TableFeatures) and self.penalty is None:
            fit = fit_by_relevance(*problem, features.blocks, features.first_penalty)
        else:
            fit = best_fit(*problem, self.penalty)
        terms, size = {"fitted": fit.weights}, len(fit.weights)
        if self.equalise:
            terms["shift"] = groups.shift(fit, self.equalise)
        unused = ((0, features.size - size), (0, 0))
        found = {"size": size, "plain": features.plain, "penalty": fit.penalty}
        # No classifier's error need exceed 1, which is that of saying nothing.
        found |= {"error": min(fit.error, 1.0), "leverage": fit.leverage}
        return {name: np.pad(term, unused) for name, term in terms.items()}, found

    def _solve(self, sums: Arrays) -> np.ndarray:
        """Return the weights at the given penalty on all the features, with no tuning."""
        upper, _ = scipy.linalg.lapack.dtpttr(self.features, sums["products"])
        upper[np.diag_indices(self.features)] += self.penalty
        *_, weights, failed = scipy.linalg.lapack.dposv(upper, sums["totals"])
        if failed:  # rounding, or a client's invention, left the matrix indefinite
            return scipy.linalg.solve(upper, sums["totals"], assume_a="sym")
        return weights


@dataclass(frozen=True)
class TunedRidge(Ridge):
    """This is `Ridge` with its size and penalty chosen from the sums. It is `method=ridge`.

    Only two defaults differ. `Ridge` explains the other options.

    Attributes:
        penalty: λ. By default it is chosen from the sums.
        sharpness: by default the features are a constant, linear terms and waves from smooth to
            sharp, and their number is chosen in the same way.
    """

    penalty: Positive | None = None
    sharpness: Positive | None = None


def _linear_predictor(weights: np.ndarray, setup: Setup) -> Predictor:
    """Return the scores of these weights. Room for classes that have not come costs no time."""
    used = np.flatnonzero(weights.any(axis=0)).max(initial=0) + 1
    by_class = torch.from_numpy(np.ascontiguousarray(weights[:, :used])).to(setup.device).T
    unused = int(setup.capacity - used)
    # With few classes, this product is thrice as quick as x @ W.
    return lambda x, task: torch.nn.functional.pad((by_class @ x.T).T, (0, unused))


def _float32(weights: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(weights, np.float32)


def _own_scores(weights: np.ndarray, sums: Arrays) -> np.ndarray:
    """Return the mean score that each class gives its own training samples, which is 1 at best."""
    scores: np.ndarray = (weights * sums["totals"]).sum(0) / np.maximum(sums["counts"], 1)
    return scores.clip(LOWEST_OWN_SCORE, 1)
