"""A node's answers for the clients that it hosts."""

import logging
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from flwr.app import RecordDict

from client_app import messages
from client_app.clocks import SimulatedClock
from client_app.hosting import Hosting, clients_of
from client_app.messages import Reply, Request
from client_app.site_record import check_and_record
from continual.data.drift import shifted_columns
from continual.data.names import MAX_NAME, listed, printable
from continual.data.parts import SPLITS
from continual.data.periods import period_of
from continual.data.scaling import Moments, moments
from continual.data.sites import SiteStreams
from continual.data.small_cells import GuardedStreams, HeldBack, guarded_moments
from continual.storage import Writer
from faircfl.config.schema import Config

if TYPE_CHECKING:
    from client_app.learner import Learner

logger = logging.getLogger(__name__)


class Host:
    """Holds nothing that results depend on: a SuperNode makes a new one for each message."""

    def __init__(self, config: Config, hosting: Hosting, writer: Writer) -> None:
        self._config, self._hosting = config, hosting
        self._learner = cache(partial(_learner_of, config, hosting, writer))

    def of_node(self, node: Mapping[str, object]) -> "Host":
        """The host of another simulated node, which shares this one's data and caches."""
        other = copy(self)
        other._hosting = replace(self._hosting, clients=clients_of(node, self._hosting.streams))
        return other

    def hello(self, request: Request, content: RecordDict) -> RecordDict:
        streams = self._hosting.streams
        hello = messages.Hello(
            spec=streams.spec,
            class_count=self._config.scenario.max_classes or streams.class_count,
            population=len(streams.clients),
            notes=list(streams.notes) if self._hosting.simulated else [],
            moments={client: self._moments(client) for client in self._hosting.clients},
            partition=self._partition() if self._hosting.simulated else [],
            categories=self._hosting.categories(request.withdrawn)
            if self._hosting.simulated
            else {},
            first_periods=self._first_periods(),
            columns={} if self._hosting.simulated else self._columns(),
        )
        return messages.pack(Reply[messages.Hello](answers={"node": hello}))

    def roll_call(self, request: Request, content: RecordDict) -> RecordDict:
        reply = Reply[messages.Presence]()
        for client, asked in request.clients.items():
            with reply.recording(client):
                arrived = len(self._hosting.streams.tasks(client))
                if number := self._hosting.clock.task(client, request.round, asked, arrived):
                    accept = request.config.faults.accept_changed_data
                    reply.answers[client] = self._presence(client, asked.task, number, accept)
        return messages.pack(reply)

    def train(self, request: Request, content: RecordDict) -> RecordDict:
        return self._learner().train(request, content)

    def evaluate(self, request: Request, content: RecordDict) -> RecordDict:
        reply = self._learner().evaluate(request, content)
        if request.roll_call:
            ahead = {"round": request.round + 1, "clients": request.roll_call}
            answer = self.roll_call(request.model_copy(update=ahead), content)
            reply[messages.NEXT_ROLL_CALL] = answer["header"]
        return reply

    def _presence(self, client: str, before: int, number: int, accept: bool) -> messages.Presence:
        hosting, changed, shifted = self._hosting, [], []
        if not hosting.simulated:  # a simulation's data is checked before it resumes
            changed = check_and_record(hosting, client, before, number, accept)
        task = hosting.task(client, number)
        if 0 < before < number and period_of(task):
            shifted = shifted_columns(hosting.streams.spec, hosting.task(client, before), task)
        return messages.Presence(
            task=number,
            labels=[part.label for part in task],
            samples=sum(part.count("train") for part in task),
            period=period_of(task),
            waiting=len(hosting.streams.tasks(client)) - number,
            shifted=_as_names(shifted),
            changed=_as_names(changed),
            min_count=hosting.min_count,
            held_back=self._held_back(client, is_news=number > before),
        )

    def _held_back(self, client: str, is_news: bool) -> list[HeldBack]:
        """The server learns only which kinds of cell there are, and the site's log which cells."""
        streams = self._hosting.streams
        cells = streams.held_back(client) if isinstance(streams, GuardedStreams) else []
        if cells and is_news and not self._hosting.simulated:
            logger.warning("held back by min-count: %s", listed((text for _, text in cells), 100))
        return sorted({kind for kind, _ in cells})

    def _moments(self, client: str) -> Moments:
        found = moments(self._hosting.streams.spec, self._hosting.task(client, 1))
        return guarded_moments(found, self._hosting.min_count)

    def _first_periods(self) -> dict[str, int]:
        if not isinstance(clock := self._hosting.clock, SimulatedClock):
            return {}
        return {client: clock.first_period(client) for client in self._hosting.clients}

    def _columns(self) -> dict[str, list[str]]:
        streams = self._hosting.whole
        kinds = streams.columns(streams.clients[0]) if isinstance(streams, SiteStreams) else {}
        return {kind: _as_names(names) for kind, names in kinds.items()}

    def _partition(self) -> list[Any]:
        return [
            (client, number, part.logged_as, *map(part.count, SPLITS))
            for client in self._hosting.clients
            for number, task in enumerate(self._hosting.streams.tasks(client), 1)
            for part in task
        ]


def _learner_of(config: Config, hosting: Hosting, writer: Writer) -> "Learner":
    # Loading torch takes longer than all the rest of a hello or a roll call.
    from client_app.learner import Learner

    return Learner(config, hosting, writer)


def _as_names(texts: list[str]) -> list[str]:
    """As a message can carry them."""
    return [printable(text)[:MAX_NAME] or "(unnamed)" for text in texts[: messages.MAX_NAMES]]
