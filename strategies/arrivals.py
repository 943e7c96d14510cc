"""This module screens a round's updates one at a time, as they arrive."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Self

from client_app.protocol.replies import Reply, Training
from continual.methods.base import BadUpdate, Update
from continual.state import State
from strategies import screening
from strategies.exchange import Delivery
from strategies.round import Round


class Arrivals:
    """This is an iterator over a round's usable updates. The others are recorded as failures.

    Args:
        round_: the round, whose record gets the failures, the bytes and the time spent waiting.
        waves: the nodes' replies, with the clients in the order of their names.
        labels: the agreement's labels, by which classes are numbered.
        limit_mb: the size of the largest update that is accepted.
        check: the method's own check, which raises `BadUpdate`.

    Attributes:
        received: the usable updates so far, without their arrays.
        fallbacks: for each slower path that a node took, one of its clients and the cause.
    """

    def __init__(
        self,
        round_: Round,
        waves: Iterable[list[Delivery]],
        labels: list[str],
        limit_mb: float,
        check: Callable[[Update], None],
    ) -> None:
        self._round, self._labels, self._limit, self._check = round_, labels, limit_mb, check
        self._updates = chain.from_iterable(map(self._usable, waves))
        self.received: list[Update] = []
        self.fallbacks: list[tuple[str, str]] = []

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Update:
        with self._round.record.timing("train"):
            update = next(self._updates, None)
        if update is None:
            raise StopIteration
        self.received.append(replace(update, state=State()))
        return update

    def _usable(self, wave: list[Delivery]) -> Iterator[Update]:
        record = self._round.record
        for _, clients, response, _ in wave:
            if isinstance(response, Reply):
                self.fallbacks += [(clients[0], line) for line in response.fallbacks]
        for client, answer, content in screening.answers(wave, Training, record, "train"):
            turn = self._round.training[client]
            task, samples = turn.task, turn.samples
            classes = tuple(sorted({self._labels.index(label) for label in turn.labels}))
            try:
                arrays = screening.update_arrays(content, client, samples, self._limit)
                state = State(arrays, answer.update.values)
                corrects = client in self._round.correcting
                update = Update(client, task, classes, samples, state, answer.loss, corrects)
                record.bytes_up += state.nbytes
                self._check(update)
            except BadUpdate as error:
                record.fail(client, "train", f"rejected: {error}", "rejected")
            else:
                yield update
