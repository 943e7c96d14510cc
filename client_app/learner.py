"""A learner trains and scores the clients that a node hosts."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from client_app.evaluator import Evaluator
from client_app.hosted import HostedClients, require_data_to_stay
from client_app.jobs import exact_job, first_job, parts_to_train_on
from client_app.noisy_scorer import NoisyScorer, Scores, scores_row_by_row
from client_app.protocol.fields import Model
from client_app.protocol.replies import (
    Counts,
    Evaluation,
    EvaluationReply,
    Failure,
    Margins,
    NoisyScores,
    Reply,
    Training,
)
from client_app.protocol.requests import (
    Agreement,
    CalibrateRequest,
    EvaluateRequest,
    PreviewRequest,
    ScoringRequest,
    SiteTask,
    TrainRequest,
    Turn,
)
from continual.building import build_setup
from continual.data.types import Part, SplitName, Task
from continual.methods.alone import MEMORY_FOLDER, Alone
from continual.methods.base import Job, Method, Predictor, Setup, Trained, is_built_in
from continual.runtime import fallbacks
from continual.runtime.devices import limit_threads
from continual.runtime.storage import StateStore, UnreadableState, Writer
from continual.state import State
from faircfl.core.errors import UserError

SMALLEST_BATCH = 4  # of clients whose data and models are in memory together

# With more, whether a site runs out of memory could tell the server its number of rows.
MOST_PRIVATE_CLASSES = 4096

_ExactAnswer = Callable[[Evaluator, ScoringRequest, Reply[Any], str], Model]

logger = logging.getLogger(__name__)


class Learner:
    """The learner runs the client's half of the method. Its arguments are those of a `Node`."""

    def __init__(self, task: SiteTask, clients: HostedClients, writer: Writer) -> None:
        limit_threads(task.setup.threads)
        self._task, self._clients = task, clients
        self._method: Method = clients.load_part("method")
        self._is_plug_in = not is_built_in(type(self._method))
        if task.train_alone:
            memory = StateStore(clients.state_folder / MEMORY_FOLDER, writer)
            self._method = Alone(self._method, memory)
        if task.epsilon:
            self._method = self._method.with_privacy()
        if clients.policy.is_real_site:
            require_data_to_stay(task.method["name"], self._method.pools_data)
        self._states = StateStore(clients.state_folder, writer)
        self._prepared: tuple[Setup, Evaluator] | None = None

    def train(self, request: TrainRequest) -> Reply[Training]:
        """Train each client on its task, store its new state, and return its update."""
        setup, _ = self._prepare(request.agreement)
        reply, names = Reply[Training](), request.client_names()
        size = max(setup.workers, SMALLEST_BATCH)
        for start in range(0, len(names), size):
            jobs = []
            for client in names[start : start + size]:
                with reply.catching(client):
                    jobs.append(self._job(request, reply, setup, client))
            results = self._method.train_together(setup, jobs) if jobs else []
            for job, result in zip(jobs, results, strict=True):
                with reply.catching(job.client):
                    if isinstance(result, Exception):
                        raise result
                    state, versions = result.state, request.clients[job.client].versions
                    if self._fits_personal_apart:
                        state = self._personal_state(request, reply, setup, job.client)
                    self._states.write(job.client, request.round, state, versions)
                    reply.answers[job.client] = _training(result)
        reply.fallbacks = fallbacks.drain()
        return reply

    def preview(self, request: PreviewRequest) -> Reply[Counts | NoisyScores]:
        """Count each client's correct answers on the task that it is about to train on."""
        reply = Reply[Counts | NoisyScores]()
        self._score(request, reply, self._preview)
        return reply

    def calibrate(self, request: CalibrateRequest) -> Reply[Margins | NoisyScores]:
        """Count each client's margins, under its personal model and under the shared one."""
        reply = Reply[Margins | NoisyScores]()
        self._score(request, reply, self._margins)
        return reply

    def evaluate(self, request: EvaluateRequest) -> EvaluationReply[Evaluation | NoisyScores]:
        """Count each client's correct answers on every task that it has met."""
        reply = EvaluationReply[Evaluation | NoisyScores]()
        self._score(request, reply, self._evaluation)
        return reply

    def _score(self, request: ScoringRequest, reply: Reply[Any], exact: _ExactAnswer) -> None:
        """Answer for each client: with noisy scores if they are wanted or required, or exactly."""
        evaluator, policy = self._evaluator(request), self._clients.policy
        for client, turn in request.clients.items():
            with reply.catching(client):
                if policy.is_private and (policy.is_real_site or turn.wanted is not None):
                    reply.answers[client] = self._noisy_scores(evaluator, request, reply, client)
                else:
                    reply.answers[client] = exact(evaluator, request, reply, client)

    def _preview(
        self, evaluator: Evaluator, request: ScoringRequest, reply: Reply[Any], client: str
    ) -> Counts:
        self._use_personal_model(evaluator, request, reply, client)
        return evaluator.preview(request.agreement, self._tasks_met(request, client))

    def _margins(
        self, evaluator: Evaluator, request: ScoringRequest, reply: Reply[Any], client: str
    ) -> Margins:
        agreement, tasks = request.agreement, self._tasks_met(request, client)
        answer = Margins(margins={}, training=_training_counts(agreement, tasks))
        if self._method.personal:
            self._use_personal_model(evaluator, request, reply, client)
            answer.margins["personal"] = evaluator.margins(agreement, tasks)
            evaluator.use(request.model, State())
        if self._method.has_shared_model:
            answer.margins["shared"] = evaluator.margins(agreement, tasks)
        return answer

    def _evaluation(
        self, evaluator: Evaluator, request: ScoringRequest, reply: Reply[Any], client: str
    ) -> Evaluation:
        self._use_personal_model(evaluator, request, reply, client)
        return evaluator.evaluate(request.agreement, self._tasks_met(request, client))

    def _noisy_scores(
        self, evaluator: Evaluator, request: ScoringRequest, reply: Reply[Any], client: str
    ) -> NoisyScores:
        """Score the shared model. A method that has none may use a state that saw no exact row."""
        method, agreement, own = self._method, request.agreement, State()
        setup, _ = self._prepare(agreement)
        if method.personal and not method.has_shared_model and not method.fits_exact_rows:
            own = self._stored_state(reply, client, request.clients[client])
        scores: Scores
        if self._clients.policy.is_real_site:
            predictor: Callable[[], Predictor] = partial(
                method.predictor, setup, request.model, own
            )
            if not self._is_plug_in and is_built_in(type(setup.architecture)):
                predictor = cache(predictor)  # these keep nothing from one row to the next
            predictor()  # a model that is of no use must fail even where there is no row
            scores = partial(scores_row_by_row, method, setup, predictor)
        else:
            if method.personal:
                evaluator.use(request.model, own)
            scores = partial(_cached_scores, evaluator, agreement)
        choices = range(agreement.capacity) if method.answers_any_class else agreement.known
        among = None if self._task.train_alone else choices
        return NoisyScorer(self._clients, client, request, setup, scores, among).answer()

    def _job(self, request: TrainRequest, reply: Reply[Any], setup: Setup, client: str) -> Job:
        turn = request.clients[client]
        return replace(
            first_job(self._clients, self._method, setup, request.agreement, client, turn.task),
            round=request.round,
            shared=request.shared,
            instructions=turn.instructions,
            corrects=turn.corrects,
            progress=turn.progress,
            state=State() if self._fits_personal_apart else self._stored_state(reply, client, turn),
        )

    @property
    def _fits_personal_apart(self) -> bool:
        """This is true if the clients' states hold exact rows, which no update may depend on."""
        return self._clients.budget is not None and self._method.fits_exact_rows

    def _personal_state(
        self, request: TrainRequest, reply: Reply[Any], setup: Setup, client: str
    ) -> State:
        """Return a client's own state, with the real rows of this turn's task fitted in."""
        turn, method = request.clients[client], self._method
        before = self._stored_state(reply, client, turn)
        try:
            parts = parts_to_train_on(self._clients, client, turn.task)
            job = exact_job(parts, method, setup, request.agreement, client, turn.task)
            job = replace(job, round=request.round, corrects=turn.corrects, state=before)
            with method.seeded(setup, "personal", request.round, client):
                return method.fit_personal(setup, job)
        except Exception:
            if not self._clients.policy.is_real_site:
                raise
            # Whether this fails depends on the real rows, so the server must not hear of it.
            logger.exception("faircfl: the personal model could not learn task %d", turn.task)
            return before

    def _evaluator(self, request: ScoringRequest) -> Evaluator:
        _, evaluator = self._prepare(request.agreement)
        if not self._method.personal:
            evaluator.use(request.model, State(), request.calibrations.get("shared"))
        return evaluator

    def _use_personal_model(
        self, evaluator: Evaluator, request: ScoringRequest, reply: Reply[Any], client: str
    ) -> None:
        if self._method.personal:
            turn = request.clients[client]
            calibration = request.calibrations.get("personal" if turn.versions else "shared")
            evaluator.use(request.model, self._stored_state(reply, client, turn), calibration)

    def _tasks_met(self, request: ScoringRequest, client: str) -> dict[int, Task]:
        turn = request.clients[client]
        return {n: self._clients.task(client, n) for n in [*turn.earlier_tasks, turn.task]}

    def _prepare(self, agreement: Agreement) -> tuple[Setup, Evaluator]:
        """Return the setup and the evaluator, which are built anew when the model grows."""
        if agreement.spec != self._clients.spec:
            raise UserError("this node's data does not have the form that the federation agreed on")
        if self._clients.budget and agreement.capacity > MOST_PRIVATE_CLASSES:
            raise UserError(f"under privacy, a model has at most {MOST_PRIVATE_CLASSES} classes")
        if self._prepared is None or self._prepared[0].capacity != agreement.capacity:
            task, architecture = self._task, self._clients.load_part("model")
            # The two specs may differ in their schema, and a real site goes by the approved one.
            spec = self._clients.spec if self._clients.policy.is_real_site else agreement.spec
            setup = build_setup(task.setup, architecture, spec, agreement.capacity)
            evaluator = Evaluator(
                self._method,
                setup,
                task.scored_split,
                steering=task.steers_apart and not task.epsilon,  # or else it is noisy
                grouped=task.setup.grouped,
                own_labels=task.train_alone,
            )
            self._prepared = setup, evaluator
        return self._prepared

    def _stored_state(self, reply: Reply[Any], client: str, turn: Turn) -> State:
        """Return the last state that the server accepted. What was written later does not count."""
        if not turn.versions:
            return State()
        try:
            return self._states.read(client, turn.versions[-1])
        except UnreadableState as error:
            text = f"starts afresh, because its state {error}"
            reply.lost_states[client] = Failure(text=text, cause="state")
            return State()


def _cached_scores(
    evaluator: Evaluator, agreement: Agreement, part: Part, split: SplitName, task: int
) -> Iterator[np.ndarray]:
    """A simulation scores in batches, and only once for all the clients that share a class."""
    yield evaluator.scores(agreement, part, split, task)


def _training_counts(agreement: Agreement, tasks: dict[int, Task]) -> dict[int, int]:
    """Return how many training samples of each class these tasks have."""
    counts = Counter[int]()
    for task in tasks.values():
        for part in task:
            counts[agreement.labels.index(part.label)] += part.count("train")
    return dict(sorted(counts.items()))


def _training(result: Trained) -> Training:
    """A loss that is not finite is left out: the server rejects such weights, and says why."""
    loss = math.nan if result.loss is None else float(result.loss)
    return Training(update=result.update, loss=loss if math.isfinite(loss) else None)
