"""Training and evaluating the clients that a node hosts."""

import math
from dataclasses import replace

import numpy as np
import torch
from flwr.app import RecordDict

from client_app import messages
from client_app.evaluator import Evaluator
from client_app.hosting import Hosting, require_data_to_stay
from client_app.messages import Agreement, ClientRequest, Reply, Request
from client_app.out_of_memory import explaining_memory
from continual import fallbacks
from continual.data.parts import groups_of
from continual.devices import limit_threads, make_setup
from continual.methods.alone import MEMORY_FOLDER, method_of
from continual.methods.base import Job, Setup, Trained
from continual.state import State
from continual.storage import StateStore, Unreadable, Writer
from faircfl.config.schema import Config
from faircfl.core.errors import UserError


class Learner:
    def __init__(self, config: Config, hosting: Hosting, writer: Writer) -> None:
        limit_threads(config.threads)
        self._config, self._hosting = config, hosting
        self._method = method_of(config, StateStore(hosting.state_folder / MEMORY_FOLDER, writer))
        require_data_to_stay(config, self._method.pools_data and not hosting.simulated)
        self._store = StateStore(hosting.state_folder, writer)
        self._prepared: tuple[Setup, Evaluator] | None = None

    def train(self, request: Request, content: RecordDict) -> RecordDict:
        agreement, setup, _ = self._prepare(request)
        shared = State(messages.arrays_of(content, messages.SHARED), request.shared)
        reply, records = Reply[messages.Training](), {}
        clients = list(request.clients)
        # Only the clients that are working have their data and model in memory.
        for start in range(0, len(clients), group := max(setup.workers, 4)):
            jobs = []
            for client in clients[start : start + group]:
                asked = request.clients[client]
                with reply.recording(client), explaining_memory():
                    instructions = messages.arrays_of(content, messages.own_record(client))
                    job = first_job(self._hosting, setup, agreement, client, asked.task)
                    jobs.append(
                        replace(
                            job,
                            round=request.round,
                            shared=shared,
                            instructions=State(instructions, asked.instructions),
                            state=self._state(reply, client, asked),
                        )
                    )
            results = self._method.train_together(setup, jobs) if jobs else []
            for job, result in zip(jobs, results, strict=True):
                with reply.recording(job.client), explaining_memory():
                    if isinstance(result, Exception):
                        raise result
                    versions = request.clients[job.client].versions
                    self._store.write(job.client, request.round, result.state, versions)
                    records[messages.own_record(job.client)] = messages.record_of(
                        result.update.arrays
                    )
                    reply.answers[job.client] = _training(result)
        reply.fallbacks = fallbacks.drain()
        return messages.pack(reply, records)

    def evaluate(self, request: Request, content: RecordDict) -> RecordDict:
        agreement, _, evaluator = self._prepare(request)
        model = State(messages.arrays_of(content, messages.SHARED), request.shared)
        reply = Reply[messages.Evaluation | messages.Counts]()
        if not self._method.personal:
            evaluator.use(model, State())
        for client, asked in request.clients.items():
            with reply.recording(client), explaining_memory():
                if self._method.personal:
                    evaluator.use(model, self._state(reply, client, asked))
                tasks = {
                    number: self._hosting.task(client, number)
                    for number in [*asked.met, asked.task]
                }
                if request.preview:
                    reply.answers[client] = evaluator.preview(agreement, tasks)
                    continue
                evaluation = evaluator.evaluate(agreement, tasks)
                if asked.calibrate and self._method.personal:
                    evaluation.margins["personal"] = evaluator.margins(agreement, tasks)
                    evaluator.use(model, State())
                if asked.calibrate and self._method.has_shared_model:
                    evaluation.margins["shared"] = evaluator.margins(agreement, tasks)
                reply.answers[client] = evaluation
        return messages.pack(reply)

    def _prepare(self, request: Request) -> tuple[Agreement, Setup, Evaluator]:
        agreement = request.agreement
        if agreement is None or agreement.spec != self._hosting.streams.spec:
            raise UserError("this node's data does not have the form that the federation agreed on")
        if self._prepared is None:
            config = self._config
            setup = make_setup(config, agreement.spec, agreement.capacity)
            evaluator = Evaluator(
                self._method,
                setup,
                config.evaluate_on,
                steering=config.steers_apart,
                grouped=config.has_groups,
                own_labels=config.train_alone,
                min_count=self._hosting.min_count,
            )
            self._prepared = setup, evaluator
        return agreement, *self._prepared

    def _state(self, reply: Reply, client: str, asked: ClientRequest) -> State:
        """The client's last committed state. What it wrote after that does not count."""
        if not asked.versions:
            return State()
        try:
            return self._store.read(client, asked.versions[-1])
        except Unreadable as error:
            reply.warnings[client] = f"starts afresh, because its state {error}"
            return State()


def first_job(hosting: Hosting, setup: Setup, agreement: Agreement, client: str, task: int) -> Job:
    """A task's training data, with nothing from the server or from an earlier round."""
    parts = hosting.task(client, task)
    classes = [agreement.labels.index(part.label) for part in parts]
    x = np.concatenate([part.inputs("train", agreement.scaling) for part in parts])
    y = np.repeat(classes, [part.count("train") for part in parts])
    return Job(
        client=client,
        round=1,
        task=task,
        x=torch.from_numpy(x).to(setup.device),
        y=torch.from_numpy(y).to(setup.device),
        classes=tuple(sorted(classes)),
        known=tuple(agreement.known),
        shared=State(),
        instructions=State(),
        state=State(),
        groups=np.concatenate([groups_of(p, "train") for p in parts]) if setup.grouped else None,
    )


def _training(result: Trained) -> messages.Training:
    """A loss that is not finite is left out: the server rejects such weights, and says why."""
    loss = math.nan if result.loss is None else float(result.loss)
    return messages.Training(
        values=result.update.values, loss=loss if math.isfinite(loss) else None
    )
