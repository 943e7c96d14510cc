"""Clients send sums of feature products once a task, and the server solves a ridge regression."""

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
from continual.methods.ridge import equalising
from continual.methods.ridge.equalising import GroupSums
from continual.methods.ridge.features import Features, cached_features
from continual.methods.ridge.ladder import Ladder, cached_ladder
from continual.methods.ridge.personal import OwnSums, chosen_features
from continual.methods.ridge.sums import GROUPS, Sums, group_sums, no_sums
from continual.methods.ridge.tuning import best_fit
from continual.state import Arrays, Memory, State, TypedState, prefixed, under
from faircfl.config.fields import Positive, Share, Weight
from faircfl.core.errors import UserError

MAX_FEATURES = 15_000  # whose sums just fit the default faults.max_reply_mb
ROWS_AT_ONCE = 4096
SUMS = "sums"
ROUNDING = 1.001
LOWEST_OWN_SCORE = 0.05  # bounds the lift of a class that the features cannot describe


@dataclass(frozen=True)
class ServerState(TypedState):
    weights: np.ndarray
    sent: dict[str, int]  # each client's last task in the sums
    tasks: list[list[int]]  # the classes of every client's tasks
    # For personal heads: the weights before any rescaling, and what equalising adds to them.
    unscaled: Arrays = field(default_factory=dict)
    fit: dict[str, float] = field(default_factory=dict)  # its size, penalty, error and leverage
    groups: list[str] = field(default_factory=list)  # in the sums
    withdrawals: int = 0


@dataclass(frozen=True)
class Ridge(Method):
    """With Φ the features and Y the one-hot labels, the weights are (ΦᵀΦ + λI)⁻¹ ΦᵀY.

    An update has `products`, the upper triangle of ΦᵀΦ, and its classes' `totals` and `counts`.
    """

    # the most that are used; a client sends 2 × features² bytes once a task
    features: Annotated[int, Field(ge=1, le=MAX_FEATURES)] = 3072
    penalty: Positive | None = 0.003  # λ
    sharpness: Positive | None = 0.7  # of one Gaussian kernel, with no linear terms; text has none
    edges: bool = True  # images are described by their edges, not their pixels
    upright: bool = True  # grey images are centred and their slant is removed
    balance: Share = 0.4  # 1: every task of every client counts alike; 0: every sample does
    # of classes that lose to others; 1 gives each the same mean score on its own samples
    lift: Share = 0.5
    # each client corrects the shared weights on its own data
    personalise: bool = field(default=False, kw_only=True)
    # how firmly the groups of `data.group` get the same mean scores within a class
    equalise: Weight = field(default=0.0, kw_only=True)

    @property
    def personal(self) -> bool:
        return self.personalise

    @property
    def has_shared_model(self) -> bool:
        return True

    @property
    def aggregates_in_turn(self) -> bool:
        return type(self).aggregate is Ridge.aggregate  # a subclass's own may need a sequence

    def initial(self, setup: Setup) -> State:
        if self.equalise and not setup.grouped:
            raise UserError("method.equalise needs data.group, the column that names the groups")
        if self.features < 2 and self.sharpness is None:
            raise UserError("method.features must be 2 or more: the first is a constant")
        weights = np.zeros((self.features, setup.capacity), np.float32)
        return ServerState(weights, {}, []).pack()

    def broadcast(self, server: State) -> State:
        return State()

    def instructions(
        self, setup: Setup, server: State, memory: Memory, client: str, task: int
    ) -> State:
        return State(values={"wanted": _wanted(server, client, task)})

    def train(self, setup: Setup, job: Job) -> Trained:
        if not job.instructions.values["wanted"]:
            return Trained(State(), job.state)
        y = job.y.cpu().numpy()
        member = y[:, None] == np.array(job.classes)
        names, in_group = self._groups(job)
        products = np.zeros((self.features, self.features), np.float32, order="F")
        totals = np.zeros((self.features, len(job.classes)), np.float32)
        group_totals = np.zeros((len(names), *totals.shape), np.float32)
        columns, scales = chosen_features(self._features(setup).plain, self.features)
        own = OwnSums.empty(len(columns), self.features, setup.capacity)
        own = OwnSums.of(job.state) if job.state.arrays else own
        for start in range(0, len(job.x), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            phi = self.encode(setup, job.x[rows]).cpu().numpy()
            labels = member[rows].astype(np.float32)
            products = scipy.linalg.blas.ssyrk(1.0, phi.T, 1.0, products, overwrite_c=True)
            totals += phi.T @ labels
            group_totals += phi.T @ (in_group[:, rows, None] * labels)
            if self.personalise:
                one_hot = np.equal.outer(y[rows], range(setup.capacity)).astype(np.float32)
                own = own.adding(phi[:, columns] * scales, phi, one_hot)
        triangle, _ = scipy.linalg.lapack.strttp(products)
        counts = member.sum(0, dtype=np.int64)
        sent = State({"products": triangle, "totals": totals, "counts": counts})
        if self.equalise:
            by_group = GroupSums(group_totals, in_group.astype(np.int64) @ member, names).pack()
            sent = State(sent.arrays | prefixed(GROUPS, by_group.arrays), by_group.values)
        return Trained(sent, own.pack() if self.personalise else State())

    def check_update(self, setup: Setup, server: State, update: Update) -> None:
        arrays = update.state.arrays
        if not _wanted(server, update.client, update.task):
            return require_like(arrays, {})
        template = no_sums(self.features, len(update.classes), np.float32)
        if self.equalise:
            names, known = update.state.values.get("names"), ServerState.of(server).groups
            like = equalising.like(names, known, self.features, len(update.classes))
            template |= prefixed(GROUPS, like)
        require_like(arrays, template)
        counts = arrays["counts"]
        if counts.min() < 0 or counts.max() > update.samples or counts.sum() != update.samples:
            raise BadUpdate("its class counts do not add up to its samples")
        # No sample's features are longer than 1.
        diagonal = arrays["products"][np.cumsum(np.arange(1, self.features + 1)) - 1]
        if (
            diagonal.min() < 0
            or diagonal.sum(dtype=np.float64) > ROUNDING * update.samples
            or np.abs(arrays["products"]).max() > ROUNDING * diagonal.max()
            or (np.abs(arrays["totals"]).max(0) > ROUNDING * counts).any()
            or (self.equalise and not group_sums(update.state).could_be_among(counts, ROUNDING))
        ):
            raise BadUpdate(f"no {update.samples} samples have these sums")
        return None

    def aggregate(
        self, setup: Setup, server: State, memory: Memory, updates: Iterable[Update], round_: int
    ) -> State:
        state, sums = ServerState.of(server), None
        sent = dict(state.sent)
        for update in updates:
            if update.state.arrays:
                sums = sums or self._stored_sums(setup, state, memory)
                sums.add_update(update)
                sent[update.client] = update.task
                if setup.real_sites:  # so that the site can be withdrawn
                    own = Sums.empty(self.features, setup.capacity)
                    own.add_packed(memory.get(_site_key(update.client)))
                    own.add_update(update)
                    memory.put(_site_key(update.client), own.pack())
        return self._solved(setup, memory, sums, sent, state.withdrawals) if sums else server

    def without(
        self, setup: Setup, server: State, memory: Memory, client: str, others: Iterable[Update]
    ) -> Remainder:
        """The others' sums are added up afresh: subtracting would leave a trace in the rounding."""
        state, sums = ServerState.of(server), Sums.empty(self.features, setup.capacity)
        sent = {name: task for name, task in state.sent.items() if name != client}
        if setup.real_sites:
            for name in sorted(sent):
                sums.add_packed(memory.get(_site_key(name)))
            own = memory.get(_site_key(client)).values.get("tasks", [])
            if len(sums.tasks) + len(own) != len(state.tasks):
                raise UserError("the release that began this run kept only the sum of all sites")
        else:
            for update in others:
                sums.add_update(update)
        return Remainder(
            self._solved(setup, memory, sums, sent, state.withdrawals + 1),
            sorted({number for task in sums.tasks for number in task}),
            [*_keys(state.withdrawals), _site_key(client)],
        )

    def release(self, server: State) -> State:
        return State(server.arrays, dict(ServerState.of(server).fit))

    def choices_made(self, setup: Setup, server: State) -> str | None:
        fit = ServerState.of(server).fit
        if not fit or (self.penalty and self.sharpness):
            return None
        features, size, kernel = self._features(setup), int(fit["size"]), ""
        if isinstance(features, Ladder) and setup.spec.kind != "tokens":
            used = features.sharpness[: size - features.plain]
            kernel = f", with a sharpness up to {used[-1]:.2g}" if len(used) else ", all linear"
        return f"Ridge uses {size:,} features{kernel}, and a penalty of {fit['penalty']:.2g}."

    def encode(self, setup: Setup, x: torch.Tensor) -> torch.Tensor:
        return self._features(setup)(x)

    def predictor(self, setup: Setup, model: State, own: State) -> Predictor:
        weights = model.arrays["weights"]
        if own.arrays and (unscaled := under("unscaled", model.arrays)):
            sums, fit = OwnSums.of(own), model.values
            columns, scales = chosen_features(int(fit["plain"]), self.features)
            # Fitted to the errors before equalising, or it would learn the gap again.
            correction = sums.correction(unscaled["fitted"], fit["error"], fit["leverage"])
            weights = unscaled["fitted"] + unscaled.get("shift", 0)
            weights[columns] += scales[:, None] * correction
        on_device = torch.from_numpy(weights).to(setup.device)
        return lambda x, task: (on_device.T @ x.T).T  # with few classes, thrice as quick as x @ W

    def _features(self, setup: Setup) -> Features | Ladder:
        place = (setup.spec, setup.seed, setup.device)
        if self.sharpness is None:
            return cached_ladder(*place, self.features, self.edges, self.upright)
        return cached_features(*place, self.features, self.sharpness, self.edges, self.upright)

    def _groups(self, job: Job) -> tuple[list[str], np.ndarray]:
        """Their names, and a row of members for each."""
        groups = job.groups if self.equalise and job.groups is not None else np.full(len(job.y), "")
        names = np.setdiff1d(groups, [""])
        return names.tolist(), names[:, None] == groups

    def _stored_sums(self, setup: Setup, state: ServerState, memory: Memory) -> Sums:
        sums, (of_all, of_groups) = (
            Sums.empty(self.features, setup.capacity),
            _keys(state.withdrawals),
        )
        sums.add_packed(State(memory.get(of_all).arrays, {"tasks": state.tasks}))
        if self.equalise and (stored := memory.get(of_groups)).arrays:
            sums.groups = GroupSums.of(stored)
        return sums

    def _solved(
        self, setup: Setup, memory: Memory, sums: Sums, sent: dict[str, int], withdrawals: int
    ) -> State:
        """The server's state for these sums, which go into the memory."""
        of_all, of_groups = _keys(withdrawals)
        memory.put(of_all, State(sums.arrays))
        if self.equalise:
            memory.put(of_groups, sums.groups.pack())
        unscaled, fit = self._fit(setup, sums.arrays, sums.groups)
        weights = sum(unscaled.values(), np.zeros(()))
        worth = class_weights(sums.tasks, sums.arrays["counts"])
        weights *= worth**self.balance / _own_scores(weights, sums.arrays) ** self.lift
        unscaled = {name: _single(each) for name, each in unscaled.items() if self.personalise}
        found = (unscaled, fit, sums.groups.names, withdrawals)
        return ServerState(_single(weights), sent, sums.tasks, *found).pack()

    def _fit(
        self, setup: Setup, sums: Arrays, groups: GroupSums
    ) -> tuple[Arrays, dict[str, float]]:
        """The parts that add up to the weights, and what was found on the way."""
        if self.penalty and self.sharpness and not (self.personalise or self.equalise):
            return {"fitted": self._solve(sums)}, {}
        features, samples = self._features(setup), int(sums["counts"].sum())
        fit = best_fit(sums["products"], sums["totals"], samples, features.sizes, self.penalty)
        parts, size = {"fitted": fit.weights}, len(fit.weights)
        if self.equalise:
            parts["shift"] = groups.shift(fit, self.equalise)
        unused = ((0, self.features - size), (0, 0))
        found = {"size": size, "plain": features.plain, "penalty": fit.penalty}
        # No classifier's error need exceed 1, which is that of saying nothing.
        found |= {"error": min(fit.error, 1.0), "leverage": fit.leverage}
        return {name: np.pad(part, unused) for name, part in parts.items()}, found

    def _solve(self, sums: Arrays) -> np.ndarray:
        upper, _ = scipy.linalg.lapack.dtpttr(self.features, sums["products"])
        upper[np.diag_indices(self.features)] += self.penalty
        *_, weights, failed = scipy.linalg.lapack.dposv(upper, sums["totals"])
        if failed:  # rounding, or a client's invention, left the matrix indefinite
            return scipy.linalg.solve(upper, sums["totals"], assume_a="sym")
        return weights


@dataclass(frozen=True)
class TunedRidge(Ridge):
    """What `method=ridge` runs. Stored runs and subclasses rely on `Ridge`'s own defaults."""

    penalty: Positive | None = None  # None chooses it from the sums
    sharpness: Positive | None = None  # None has linear terms and many kernels, and chooses some


def _single(weights: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(weights, np.float32)


def _keys(withdrawals: int) -> tuple[str, str]:
    """Of the sums and the groups' sums in the memory. A withdrawal must not overwrite them."""
    ending = f" {withdrawals}" if withdrawals else ""
    return SUMS + ending, GROUPS + ending


def _site_key(client: str) -> str:
    return f"site {client}"


def _own_scores(weights: np.ndarray, sums: Arrays) -> np.ndarray:
    """The mean score that each class gives its own training samples: 1 at best."""
    scores: np.ndarray = (weights * sums["totals"]).sum(0) / np.maximum(sums["counts"], 1)
    return scores.clip(LOWEST_OWN_SCORE, 1)


def _wanted(server: State, client: str, task: int) -> bool:
    return task > ServerState.of(server).sent.get(client, 0)
