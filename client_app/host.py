"""A node's answers for the clients that it hosts."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from flwr.app import RecordDict

from client_app import messages
from client_app.hosting import Hosting
from client_app.messages import Reply, Request
from continual.data.categories import CategoryCounts, count_categories
from continual.data.parts import SPLITS
from continual.data.periods import period_of
from continual.data.scaling import moments
from continual.storage import Writer
from faircfl.config.schema import Config

if TYPE_CHECKING:
    from client_app.learner import Learner


class Host:
    """Holds nothing that results depend on: a SuperNode makes a new one for each message."""

    def __init__(self, config: Config, hosting: Hosting, writer: Writer) -> None:
        self._config, self._hosting, self._writer = config, hosting, writer

    def hello(self, request: Request, content: RecordDict) -> RecordDict:
        streams = self._hosting.streams
        hello = messages.Hello(
            spec=streams.spec,
            class_count=self._config.scenario.max_classes or streams.class_count,
            population=len(streams.clients),
            notes=list(streams.notes) if self._hosting.simulated else [],
            moments={
                c: moments(streams.spec, self._hosting.task(c, 1)) for c in self._hosting.clients
            },
            partition=self._partition() if self._hosting.simulated else [],
            categories=self._categories() if self._hosting.simulated else {},
        )
        return messages.pack(Reply[messages.Hello](answers={"node": hello}))

    def roll_call(self, request: Request, content: RecordDict) -> RecordDict:
        reply = Reply[messages.Presence]()
        for client, asked in request.clients.items():
            with reply.recording(client):
                arrived = len(self._hosting.streams.tasks(client))
                if number := self._hosting.clock.task(client, request.round, asked, arrived):
                    task = self._hosting.task(client, number)
                    reply.answers[client] = messages.Presence(
                        task=number,
                        labels=[part.label for part in task],
                        samples=sum(part.count("train") for part in task),
                        period=period_of(task),
                    )
        return messages.pack(reply)

    def train(self, request: Request, content: RecordDict) -> RecordDict:
        return self._learner.train(request, content)

    def evaluate(self, request: Request, content: RecordDict) -> RecordDict:
        return self._learner.evaluate(request, content)

    def _partition(self) -> list[Any]:
        return [
            (client, number, part.logged_as, *map(part.count, SPLITS))
            for client in self._hosting.clients
            for number, task in enumerate(self._hosting.streams.tasks(client), 1)
            for part in task
        ]

    def _categories(self) -> CategoryCounts:
        streams = self._hosting.streams
        tasks = (task for client in self._hosting.clients for task in streams.tasks(client))
        return count_categories(streams.spec, (part for task in tasks for part in task))

    @cached_property
    def _learner(self) -> "Learner":
        # Loading torch takes longer than all the rest of a hello or a roll call.
        from client_app.learner import Learner

        return Learner(self._config, self._hosting, self._writer)
