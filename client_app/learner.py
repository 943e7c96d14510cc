"""Training and evaluating the clients that a node hosts."""

import numpy as np
import torch
from flwr.app import RecordDict

from client_app import messages
from client_app.evaluator import Evaluator
from client_app.hosting import Hosting
from client_app.messages import Agreement, Order, Reply, Request
from conf.errors import UserError
from conf.schema import Config
from continual.devices import limit_threads, make_setup
from continual.methods.alone import MEMORY_FOLDER, method_of
from continual.methods.base import Job, Setup
from continual.state import State
from continual.storage import Shelf, Unreadable, Writer


class Learner:
    def __init__(self, config: Config, hosting: Hosting, writer: Writer) -> None:
        limit_threads(config.threads)
        self._config, self._hosting = config, hosting
        self._method = method_of(config, Shelf(hosting.state_folder / MEMORY_FOLDER, writer))
        if self._method.pools_data and not hosting.simulated:
            raise UserError(f"method={config.method['name']} would send this site's raw data away")
        self._shelf = Shelf(hosting.state_folder, writer)
        self._prepared: tuple[Setup, Evaluator] | None = None

    def train(self, request: Request, content: RecordDict) -> RecordDict:
        agreement, setup, _ = self._prepare(request)
        shared = State(messages.arrays_of(content, messages.SHARED), request.shared)
        reply, records = Reply[messages.Training](), {}
        clients = list(request.orders)
        # Only the clients that are working have their data and model in memory.
        for start in range(0, len(clients), group := max(setup.workers, 4)):
            jobs = []
            for client in clients[start : start + group]:
                order = request.orders[client]
                with reply.recording(client):
                    brief = messages.arrays_of(content, messages.own_record(client))
                    x, y, classes = self._training_data(agreement, client, order.task)
                    state = self._state(reply, client, order)
                    jobs.append(
                        Job(
                            client=client,
                            round=request.round,
                            task=order.task,
                            x=x.to(setup.device),
                            y=y.to(setup.device),
                            classes=classes,
                            known=tuple(agreement.known),
                            shared=shared,
                            brief=State(brief, order.brief),
                            state=state,
                        )
                    )
            results = self._method.train_together(setup, jobs) if jobs else []
            for job, result in zip(jobs, results, strict=True):
                with reply.recording(job.client):
                    if isinstance(result, Exception):
                        raise result
                    versions = request.orders[job.client].versions
                    self._shelf.write(job.client, request.round, result.state, versions)
                    records[messages.own_record(job.client)] = messages.record_of(
                        result.update.arrays
                    )
                    reply.answers[job.client] = messages.Training(values=result.update.values)
        return messages.pack(reply, records)

    def evaluate(self, request: Request, content: RecordDict) -> RecordDict:
        agreement, _, evaluator = self._prepare(request)
        model = State(messages.arrays_of(content, messages.SHARED), request.shared)
        reply = Reply[messages.Evaluation]()
        if not self._method.personal:
            evaluator.use(model, State())
        for client, order in request.orders.items():
            with reply.recording(client):
                if self._method.personal:
                    evaluator.use(model, self._state(reply, client, order))
                tasks = {
                    number: self._hosting.task(client, number)
                    for number in [*order.met, order.task]
                }
                reply.answers[client] = evaluator.evaluate(agreement, tasks)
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
            )
            self._prepared = setup, evaluator
        return agreement, *self._prepared

    def _training_data(
        self, agreement: Agreement, client: str, number: int
    ) -> tuple[torch.Tensor, torch.Tensor, tuple[int, ...]]:
        parts = self._hosting.task(client, number)
        classes = [agreement.labels.index(part.label) for part in parts]
        x = np.concatenate([part.inputs("train", agreement.scaling) for part in parts])
        y = np.repeat(classes, [part.count("train") for part in parts])
        return torch.from_numpy(x), torch.from_numpy(y), tuple(sorted(classes))

    def _state(self, reply: Reply, client: str, order: Order) -> State:
        """The client's last committed state. What it wrote after that does not count."""
        if not order.versions:
            return State()
        try:
            return self._shelf.read(client, order.versions[-1])
        except Unreadable as error:
            reply.warnings[client] = f"starts afresh, because its state {error}"
            return State()
