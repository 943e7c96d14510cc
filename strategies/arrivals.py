"""A round's updates, screened as they arrive."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Self

from client_app import messages
from continual.methods.base import BadUpdate, Update
from continual.state import State
from strategies import screening
from strategies.messaging import Delivery
from strategies.round import Round


class Arrivals:
    """The usable ones, sorted by client as the waves are. They can be gone through only once.

    `check` raises BadUpdate for one that the method cannot use.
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
        self._before = round_.record.seconds["train"]
        self.outlines: list[Update] = []  # of those so far, without their arrays
        self.fallbacks: list[tuple[str, str]] = []  # a node's first client, and what it said

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Update:
        with self._round.record.timing("train"):
            update = next(self._updates, None)
        if update is None:
            raise StopIteration
        self.outlines.append(replace(update, state=State()))
        return update

    @property
    def seconds(self) -> float:
        """Spent waiting for them."""
        return self._round.record.seconds["train"] - self._before

    def _usable(self, wave: list[Delivery]) -> Iterator[Update]:
        record = self._round.record
        self.fallbacks += [
            (each.clients[0], line) for each in wave for line in each.reply.fallbacks
        ]
        for client, answer, content in screening.answers(wave, messages.Training, record, "train"):
            _, task, labels, samples = self._round.present[client]
            classes = tuple(sorted({self._labels.index(label) for label in labels}))
            try:
                arrays = screening.update_arrays(content, client, samples, self._limit)
                state = State(arrays, answer.values)
                update = Update(client, task, classes, samples, state, answer.loss)
                record.bytes_up += state.nbytes
                self._check(update)
            except BadUpdate as error:
                record.fail(client, "train", f"rejected: {error}")
            else:
                yield update
