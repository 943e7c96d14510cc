"""A noisy scorer answers requests for scores under privacy, with releases from the budget.

Nothing but those releases may depend on the rows. That includes whether an error occurs, and so
all that the server sends is checked before any row is read.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from client_app.hosted import HostedClients
from client_app.lazy_inputs import inputs_of
from client_app.protocol.replies import NoisyPeriod, NoisyScores, NoisyValues
from client_app.protocol.requests import ScoringRequest, Wanted
from continual.calibration import Calibration
from continual.data.scaling import public_scaling
from continual.data.scenario.parts import period_of
from continual.data.types import Part, SplitName, Task
from continual.methods.base import Method, Predictor, Setup
from continual.prediction import class_scores
from continual.privacy.score_shares import SHARES, TOTALS
from continual.privacy.scores import HeldOutRows, Verdicts
from continual.privacy.training_release import released_counts
from faircfl.core.errors import UserError

# Scores take so little memory that running out of it cannot tell the number of rows.
ROWS_AT_ONCE, MOST_OUTPUTS = 32, 10**5

# It yields a model's scores for a part's samples in pieces, given the task that the model is told.
Scores = Callable[[Part, SplitName, int], Iterator[np.ndarray]]

logger = logging.getLogger(__name__)


def scores_row_by_row(
    method: Method,
    setup: Setup,
    predictor: Callable[[], Predictor],
    part: Part,
    split: SplitName,
    task: int,
) -> Iterator[np.ndarray]:
    """Yield scores of which each depends on its own row alone. A row that raises gets NaN.

    In a batch, one row could change the others' answers: through the batch's statistics, an
    exception, or only the rounding of a product of another shape. `predictor` is called for
    each row, so that it can make one that remembers no other.
    """
    inputs = inputs_of([part], split, setup, public_scaling(setup.spec), only_sliced=True)
    failure = None
    for start in range(0, len(inputs), ROWS_AT_ONCE):
        piece = inputs[start : start + ROWS_AT_ONCE]  # the schema prepares each row alone
        scores = np.full((len(piece), setup.capacity), np.nan, np.float32)
        for row in range(len(piece)):
            try:
                x = method.encode(setup, piece[row : row + 1].clone())
                scores[row] = class_scores(predictor(), x, task).reshape(setup.capacity)
            except Exception as error:
                failure = error
        yield scores
    if failure:
        logger.warning("faircfl: rows on which the model fails count as wrong: %r", failure)


@dataclass(frozen=True)
class NoisyScorer:
    """This scorer serves one client in one request.

    Attributes:
        clients: the node's clients, which must have a budget.
        client: the client's name.
        request: the request.
        setup: the run's constants.
        scores: those of a model that has seen no exact row.
        choices: the classes that the model chooses among, or None for the labels met so far.
    """

    clients: HostedClients
    client: str
    request: ScoringRequest
    setup: Setup
    scores: Scores
    choices: Sequence[int] | None

    def answer(self) -> NoisyScores:
        """Return the releases that the client's turn wants, except those of deleted periods."""
        wanted = self.request.clients[self.client].wanted or []
        if not 0 < self.setup.capacity <= MOST_OUTPUTS:
            raise UserError(f"a model cannot have {self.setup.capacity} classes")
        for each in wanted:
            if not SHARES[each.split].keys() >= set(each.purposes):
                raise UserError(f"the {each.split} rows have no budget for {each.purposes}")
        tasks = ((each, self.clients.task(self.client, each.task)) for each in wanted)
        return NoisyScores(periods=[self._period(each, task) for each, task in tasks if task])

    def _period(self, wanted: Wanted, task: Task) -> NoisyPeriod:
        budget = self.clients.budget
        assert budget is not None
        account = budget.account(self.client, wanted.task, task)
        judge = partial(self._verdicts, task, wanted, self._allowed(wanted.task))
        groups = budget.groups if self.setup.grouped else ()
        rows = HeldOutRows(account, task, wanted.split, groups, self.request.round, judge)
        tables = {purpose: rows.release(purpose) for purpose in [TOTALS, *wanted.purposes]}
        return NoisyPeriod(
            task=wanted.task,
            split=wanted.split,
            period=period_of(task),
            labels=list(account.labels),
            groups=list(rows.totals.groups),
            held=self._held(wanted.task),
            releases={
                purpose: NoisyValues(
                    values=table.values.tolist(), deviation=table.deviation, round=table.round
                )
                for purpose, table in tables.items()
            },
        )

    def _held(self, number: int) -> list[str]:
        """Return a task's labels as its noisy training counts tell them."""
        assert self.clients.budget is not None
        if not (task := self.clients.task(self.client, number)):
            return []
        account = self.clients.budget.account(self.client, number, task)
        return [account.labels[place] for place in released_counts(account, task).held]

    def _allowed(self, number: int) -> list[int]:
        """Return the classes among which the model chooses in a task. They follow from no row."""
        turn, allowed = self.request.clients[self.client], self.choices
        if allowed is None or self.setup.kind == "task":
            numbers = [number] if self.setup.kind == "task" else [*turn.earlier_tasks, turn.task]
            met = {label for each in numbers for label in self._held(each)}
            allowed = [at for at, label in enumerate(self.request.agreement.labels) if label in met]
        if not all(0 <= each < self.setup.capacity for each in allowed):
            raise UserError("the model is asked to choose a class that it does not have")
        return sorted(set(allowed))

    def _verdicts(self, task: Task, wanted: Wanted, allowed: list[int]) -> Verdicts:
        labels = self.request.agreement.labels
        calibration = self.request.calibrations.get("shared")
        told = wanted.task if self.setup.kind == "task" else 0
        pieces = [(np.zeros(0, bool), np.zeros(0), np.zeros(0, np.int64))]
        for part in task:
            for scores in self.scores(part, wanted.split, told) if part.count(wanted.split) else ():
                given, margin = _answers(scores, allowed, calibration)
                label = labels.index(part.label) if part.label in labels else -1
                side = (given == 1) & (len(labels) == 2)
                pieces.append(((given == label) & ~np.isnan(margin), margin, side.astype(np.int64)))
        return Verdicts(*map(np.concatenate, zip(*pieces, strict=True)))


def _answers(
    scores: np.ndarray, allowed: list[int], calibration: Calibration | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's best class and its margin, which is NaN where the model has no answer."""
    if not allowed:
        return np.zeros(len(scores), np.int64), np.full(len(scores), np.nan)
    with np.errstate(all="ignore"):
        deciding = calibration.deciding_scores(scores, allowed) if calibration else scores
        chosen = deciding[:, allowed].astype(np.float64)
        ranked = np.sort(chosen, axis=1)
        margin = ranked[:, -1] - (ranked[:, -2] if allowed[1:] else -np.inf)
    has_nan = np.isnan(scores[:, allowed]).any(axis=1)
    return np.array(allowed)[chosen.argmax(1)], np.where(has_nan, np.nan, margin)
