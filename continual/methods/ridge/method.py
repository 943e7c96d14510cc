"""This module holds the ridge method: clients send sums once a task, and the server solves."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
import scipy.linalg
import torch
from pydantic import Field

from continual.methods.base import (
    BadUpdate,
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
from continual.methods.ridge.equalising import GroupSums, group_sums_template
from continual.methods.ridge.features import KernelFeatures, cached_kernel_features
from continual.methods.ridge.ordered_features import OrderedFeatures, cached_ordered_features
from continual.methods.ridge.personal import OwnSums, Shared, chosen_features
from continual.methods.ridge.relevance import fit_by_relevance
from continual.methods.ridge.sums import GROUPS, Sums, group_sums, zero_sums
from continual.methods.ridge.table_features import TableFeatures, table_features
from continual.methods.ridge.tuning import best_fit
from continual.state import Arrays, Memory, State, TypedState, prefixed, under
from faircfl.config.fields import Positive, Share, Weight
from faircfl.core.errors import UserError

MAX_FEATURES = 15_000  # whose sums just fit the default faults.max_reply_mb
ROWS_AT_ONCE = 4096
SUMS = "sums"  # their key in the memory
ROUNDING = 1.001  # the factor by which a float32 sum may exceed its bound
LOWEST_OWN_SCORE = 0.05  # bounds the lift of a class that the features cannot describe


@dataclass(frozen=True)
class ServerState(TypedState):
    """The server keeps its solution. The sums themselves are in its memory.

    Attributes:
        weights: the shared classifier, of shape (features, classes).
        sent: for each client, its last task that is in the sums.
        tasks: the classes of every task in the sums.
        unscaled: for personal heads, the "fitted" weights before any rescaling, and the "shift"
            that equalising adds to them.
        fit: the fit's "size", "plain" features, "penalty", "error" and "leverage". It is empty if
            nothing needed them.
        groups: the names of the groups in the sums.
        withdrawals: the number of clients that have been taken out.
    """

    weights: np.ndarray
    sent: dict[str, int]
    tasks: list[list[int]]
    unscaled: Arrays = field(default_factory=dict)
    fit: dict[str, float] = field(default_factory=dict)
    groups: list[str] = field(default_factory=list)
    withdrawals: int = 0


@dataclass(frozen=True)
class Ridge(Method):
    """This method is ridge regression on fixed features, solved from the clients' sums.

    With Φ the features and Y the one-hot labels, the weights are (ΦᵀΦ + λI)⁻¹ ΦᵀY. A client sends
    its ΦᵀΦ, ΦᵀY and class counts once in each task, and the server adds them up. The result equals
    training on all the data at once. The run's model is not used.

    This class has a fixed kernel and penalty by default, while `TunedRidge` chooses them.

    Attributes:
        features: the most features that are used. A small table gets fewer. A client sends
            2 × features² bytes once a task.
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
    def only_slices_inputs(self) -> bool:
        return type(self).train is Ridge.train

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
        return State(values={"wanted": _is_wanted(server, client, task)})

    def train(self, setup: Setup, job: Job) -> Trained:
        """Send the task's sums if they are wanted, and add them to a personal head's own."""
        if not job.instructions.values["wanted"]:
            return Trained(State(), job.state)
        y, size = job.y.cpu().numpy(), self._features(setup).size
        member = y[:, None] == np.array(job.classes)
        names, in_group = self._groups(job)
        products = np.zeros((size, size), np.float32, order="F")
        totals = np.zeros((size, len(job.classes)), np.float32)
        group_totals = np.zeros((len(names), *totals.shape), np.float32)
        columns, scales = chosen_features(self._features(setup).plain, size)
        if job.state.arrays:
            own = OwnSums.of(job.state)
        else:
            own = OwnSums.empty(len(columns), size, setup.capacity)
        for start in range(0, len(job.x), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            phi = self.encode(setup, job.x[rows]).cpu().numpy()
            labels = member[rows].astype(np.float32)
            # This adds φᵀφ to the upper triangle, in place.
            products = scipy.linalg.blas.ssyrk(1.0, phi.T, 1.0, products, overwrite_c=True)
            totals += phi.T @ labels
            group_totals += phi.T @ (in_group[:, rows, None] * labels)
            if self.personalise:
                one_hot = np.equal.outer(y[rows], range(setup.capacity)).astype(np.float32)
                own = own.adding(phi[:, columns] * scales, phi, one_hot)
        triangle, _ = scipy.linalg.lapack.strttp(products)  # packs it, column by column
        counts = member.sum(0, dtype=np.int64)
        sent = State({"products": triangle, "totals": totals, "counts": counts})
        if self.equalise:
            by_group = GroupSums(group_totals, in_group.astype(np.int64) @ member, names).pack()
            sent = State(sent.arrays | prefixed(GROUPS, by_group.arrays), by_group.values)
        return Trained(sent, own.pack() if self.personalise else State())

    def check_update(self, setup: Setup, server: State, update: Update) -> None:
        """Check that the update has the right form, and that some samples could have its sums."""
        arrays = update.state.arrays
        if not _is_wanted(server, update.client, update.task):
            require_like(arrays, {})
            return
        size = self._features(setup).size
        template = zero_sums(size, len(update.classes), np.float32)
        if self.equalise:
            names, known = update.state.values.get("names"), ServerState.of(server).groups
            by_group = group_sums_template(names, known, size, len(update.classes))
            template |= prefixed(GROUPS, by_group)
        require_like(arrays, template)
        counts = arrays["counts"]
        if counts.min() < 0 or counts.max() > update.samples or counts.sum() != update.samples:
            raise BadUpdate("its class counts do not add up to its samples")
        # No sample's features are longer than 1.
        diagonal = arrays["products"][np.cumsum(np.arange(1, size + 1)) - 1]
        if (
            diagonal.min() < 0
            or diagonal.sum(dtype=np.float64) > ROUNDING * update.samples
            or np.abs(arrays["products"]).max() > ROUNDING * diagonal.max()
            or (np.abs(arrays["totals"]).max(0) > ROUNDING * counts).any()
            or (self.equalise and not group_sums(update.state).could_be_among(counts, ROUNDING))
        ):
            raise BadUpdate(f"no {update.samples} samples have these sums")

    def aggregate(
        self, setup: Setup, server: State, memory: Memory, updates: Iterable[Update], round_: int
    ) -> State:
        """Add any new sums to the stored ones, and solve again."""
        state, sums = ServerState.of(server), None
        sent = dict(state.sent)
        for update in updates:
            if not update.state.arrays:
                continue
            if sums is None:  # they are large, so they are read only if there is something to add
                sums = self._stored_sums(setup, state, memory)
            sums.add_update(update)
            sent[update.client] = update.task
            if setup.real_sites:
                self._add_to_site_sums(setup, memory, update)
        if sums is None:
            return server
        return self._store_and_solve(setup, memory, sums, sent, state.withdrawals)

    def _add_to_site_sums(self, setup: Setup, memory: Memory, update: Update) -> None:
        """Keep each real site's sums apart too, so that any site can be withdrawn."""
        sums = Sums.empty(self._features(setup).size, setup.capacity)
        sums.add_packed(memory.get(_site_key(update.client)))
        sums.add_update(update)
        memory.put(_site_key(update.client), sums.pack())

    def without(
        self, setup: Setup, server: State, memory: Memory, client: str, others: Iterable[Update]
    ) -> Remainder:
        """Return the solution of the other clients' sums.

        They are added up afresh, since subtracting the client's would leave a trace in the
        rounding.
        """
        state, sums = ServerState.of(server), Sums.empty(self._features(setup).size, setup.capacity)
        sent = {name: task for name, task in state.sent.items() if name != client}
        if setup.real_sites:
            for name in sorted(sent):
                sums.add_packed(memory.get(_site_key(name)))
            own_tasks = memory.get(_site_key(client)).values.get("tasks", [])
            if len(sums.tasks) + len(own_tasks) != len(state.tasks):
                raise UserError("the release that began this run kept only the sum of all sites")
        else:
            for update in others:
                sums.add_update(update)
        return Remainder(
            self._store_and_solve(setup, memory, sums, sent, state.withdrawals + 1),
            sorted({number for task in sums.tasks for number in task}),
            [*_sums_keys(state.withdrawals), _site_key(client)],
        )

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
            trust, own_weights = OwnSums.of(own).head(
                shared, blocks[columns], features.first_penalty
            )
            weights = np.float32(trust) * (unscaled["fitted"] + unscaled.get("shift", 0))
            weights[columns] += scales[:, None] * own_weights
        on_device = torch.from_numpy(weights).to(setup.device)
        return lambda x, task: (on_device.T @ x.T).T  # with few classes, thrice as quick as x @ W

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

    def _stored_sums(self, setup: Setup, state: ServerState, memory: Memory) -> Sums:
        """Return the sums of all clients so far, from the memory."""
        sums_key, groups_key = _sums_keys(state.withdrawals)
        sums = Sums.empty(self._features(setup).size, setup.capacity)
        sums.add_packed(State(memory.get(sums_key).arrays, {"tasks": state.tasks}))
        if self.equalise and (stored := memory.get(groups_key)).arrays:
            sums.groups = GroupSums.of(stored)
        return sums

    def _store_and_solve(
        self, setup: Setup, memory: Memory, sums: Sums, sent: dict[str, int], withdrawals: int
    ) -> State:
        """Put these sums into the memory, and return the server's state with their solution."""
        sums_key, groups_key = _sums_keys(withdrawals)
        memory.put(sums_key, State(sums.arrays))
        if self.equalise:
            memory.put(groups_key, sums.groups.pack())
        parts, fit = self._fit(setup, sums.arrays, sums.groups)
        weights = sum(parts.values(), np.zeros(()))
        worth = class_weights(sums.tasks, sums.arrays["counts"])
        weights *= worth**self.balance / _own_scores(weights, sums.arrays) ** self.lift
        return ServerState(
            weights=_float32(weights),
            sent=sent,
            tasks=sums.tasks,
            unscaled={name: _float32(parts[name]) for name in parts} if self.personalise else {},
            fit=fit,
            groups=sums.groups.names,
            withdrawals=withdrawals,
        ).pack()

    def _fit(
        self, setup: Setup, sums: Arrays, groups: GroupSums
    ) -> tuple[Arrays, dict[str, float]]:
        """Return the parts that add up to the unscaled weights, and `ServerState.fit`."""
        if self.penalty and self.sharpness and not (self.personalise or self.equalise):
            return {"fitted": self._solve(sums)}, {}
        features, samples = self._features(setup), int(sums["counts"].sum())
        problem = (sums["products"], sums["totals"], samples, features.sizes)
        if isinstance(features, TableFeatures) and self.penalty is None:
            fit = fit_by_relevance(*problem, features.blocks, features.first_penalty)
        else:
            fit = best_fit(*problem, self.penalty)
        parts, size = {"fitted": fit.weights}, len(fit.weights)
        if self.equalise:
            parts["shift"] = groups.shift(fit, self.equalise)
        unused = ((0, features.size - size), (0, 0))
        found = {"size": size, "plain": features.plain, "penalty": fit.penalty}
        # No classifier's error need exceed 1, which is that of saying nothing.
        found |= {"error": min(fit.error, 1.0), "leverage": fit.leverage}
        return {name: np.pad(part, unused) for name, part in parts.items()}, found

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


def _float32(weights: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(weights, np.float32)


def _sums_keys(withdrawals: int) -> tuple[str, str]:
    """Return the memory's keys for the sums and the groups' sums. A withdrawal needs new ones."""
    ending = f" {withdrawals}" if withdrawals else ""
    return SUMS + ending, GROUPS + ending


def _site_key(client: str) -> str:
    return f"site {client}"


def _own_scores(weights: np.ndarray, sums: Arrays) -> np.ndarray:
    """Return the mean score that each class gives its own training samples, which is 1 at best."""
    scores: np.ndarray = (weights * sums["totals"]).sum(0) / np.maximum(sums["counts"], 1)
    return scores.clip(LOWEST_OWN_SCORE, 1)


def _is_wanted(server: State, client: str, task: int) -> bool:
    """Return whether the sums still lack this task of this client."""
    return task > ServerState.of(server).sent.get(client, 0)
