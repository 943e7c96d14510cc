"""Sending requests to nodes and sorting their replies, which are not trusted."""

import re
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import dropwhile, takewhile
from typing import Any, NamedTuple

from flwr.app import ArrayRecord, Message, RecordDict
from flwr.serverapp import Grid
from pydantic import ValidationError

from client_app import joined_arrays, messages
from client_app.messages import Reply, Request

MAX_HEADER_CHARACTERS = 64 * 2**20
FIRST_POLL, SLOWEST_POLL, POLLING_SHARE = 0.005, 0.5, 0.1
# Flower drops a reply that outlives its request, so requests outlive the wait for them.
TTL_MARGIN = 60.0
NO_REPLY = "no reply in time"
# How Flower words an exception, and the line with which pydantic ends each of its problems.
_WRAPPED = re.compile(r"<class '(?:\w+\.)*([\w()]+)'>:<'(.*)'>", re.DOTALL)
_LINK = "For further information visit "

# For each node: its request, and the arrays that go with it.
Requests = Mapping[int, tuple[Request, Mapping[str, ArrayRecord]]]


class Stopped(Exception):
    """The run was asked to stop."""


class Delivery(NamedTuple):
    node: int
    clients: Sequence[str]  # that the node was asked about
    reply: Reply[Any]  # with a refusal if there is nothing usable
    content: RecordDict


class Messenger:
    """Requests may go out in waves, so that only one wave's replies are in memory at a time."""

    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop
        self._waves: list[list[tuple[Message, Sequence[str]]]] = []

    def address(self, message_type: str, requests: Requests, timeout: float) -> list[Message]:
        """One message for each node. `sort` matches replies to the last ones made."""
        return self.address_waves(message_type, [requests], timeout)

    def address_waves(
        self, message_type: str, waves: Sequence[Requests], timeout: float
    ) -> list[Message]:
        # A later wave's replies wait at the SuperLink while the earlier ones are merged.
        ttl = timeout * min(len(waves), 2) + TTL_MARGIN

        def message(node: int, request: Request, records: Mapping[str, ArrayRecord]) -> Message:
            content = messages.pack(request, records)
            return Message(content, node, message_type, ttl=ttl, group_id=str(request.round))

        self._waves = [
            [(message(node, *each), list(each[0].clients)) for node, each in sorted(wave.items())]
            for wave in waves
        ]
        return [message for wave in self._waves for message, _ in wave]

    def exchange(self, grid: Grid, outgoing: Iterable[Message], timeout: float) -> list[Message]:
        """Like `Grid.send_and_receive`, which polls only every 3 s and cannot be stopped."""
        return self._collect(grid, self._push(grid, outgoing), time.monotonic() + timeout)

    def exchange_waves(self, grid: Grid, timeout: float, at_once: bool) -> Iterator[Message | None]:
        """The replies to the last messages made, with None after each wave, as they are asked for.

        `at_once` lets all nodes work from the start, where the grid holds their replies on disk.
        """
        waves = [[message for message, _ in wave] for wave in self._waves]

        def replies() -> Iterator[Message | None]:
            pushed: Iterable[set[str]] = (self._push(grid, wave) for wave in waves)
            pushed, deadline = list(pushed) if at_once else pushed, time.monotonic() + timeout
            for ids in pushed:
                yield from self._collect(grid, ids, deadline)
                yield None

        return replies()

    def pause(self, seconds: float) -> None:
        if self._stop.wait(seconds):
            raise Stopped

    def sort(self, replies: Iterable[Message]) -> Iterator[Delivery]:
        for wave in self.sort_waves(replies):
            yield from wave

    def sort_waves(self, replies: Iterable[Message | None]) -> Iterator[list[Delivery]]:
        waves, self._waves, remaining = self._waves, [], iter(replies)
        # By message id: Flower's own error replies do not come from the node that failed.
        by_request: dict[str, Message] = {}
        for wave in waves:
            arrived = takewhile(lambda reply: reply is not None, remaining)
            by_request |= {reply.metadata.reply_to_message_id: reply for reply in arrived if reply}
            yield [
                _delivery(message, clients, by_request.pop(message.metadata.message_id, None))
                for message, clients in wave
            ]

    def _push(self, grid: Grid, outgoing: Iterable[Message]) -> set[str]:
        self.pause(0)
        sending = list(outgoing)
        return {id_ for id_ in grid.push_messages(sending) if id_} if sending else set()

    def _collect(self, grid: Grid, waiting: set[str], deadline: float) -> list[Message]:
        delay, replies = FIRST_POLL, list[Message]()
        while waiting:
            start = time.monotonic()
            replies += grid.pull_messages(waiting)
            waiting -= {reply.metadata.reply_to_message_id for reply in replies}
            if not waiting or time.monotonic() >= deadline:
                break
            # A look costs a SuperLink about as long as it takes, so slow ones are spaced out.
            self.pause(min(max(delay, (time.monotonic() - start) / POLLING_SHARE), SLOWEST_POLL))
            delay = min(1.1 * delay, SLOWEST_POLL)
        self.pause(0)  # errors from nodes that a stop cut off are not the clients' failures
        return replies


def enclosed(delivery: Delivery, key: str) -> Delivery | None:
    """A second answer that came with a reply."""
    if key not in delivery.content:
        return None
    return delivery._replace(reply=_parsed(delivery.content, key))


def _delivery(message: Message, clients: Sequence[str], reply: Message | None) -> Delivery:
    content = reply.content if reply and reply.has_content() else RecordDict()
    try:
        joined_arrays.separate(content)
    except ValueError as error:
        return Delivery(message.metadata.dst_node_id, clients, Reply(refusal=str(error)), content)
    return Delivery(message.metadata.dst_node_id, clients, _read(reply), content)


def _read(reply: Message | None) -> Reply[Any]:
    if reply is None:
        return Reply(refusal=NO_REPLY)
    if reply.has_error():
        return Reply(
            refusal=_cause(reply.error.reason or "") or f"Flower's error {reply.error.code}"
        )
    return _parsed(reply.content, "header")


def _parsed(content: RecordDict, key: str) -> Reply[Any]:
    try:
        header = messages.header_of(content, key)
        if len(header) > MAX_HEADER_CHARACTERS:
            return Reply(refusal="the reply's header is too large")
        return Reply[Any].model_validate_json(header)
    except KeyError:
        return Reply(refusal="the reply has no header")
    except ValidationError as error:
        return Reply(refusal=malformed(error))


def _cause(reason: str) -> str:
    """All of an exception's message, on one line, without the traceback that Ray puts before it."""
    kind = ""
    if wrapped := _WRAPPED.fullmatch(reason):
        kind, reason = wrapped.groups()
    _, frame, rest = reason.rpartition('\n  File "')
    lines = rest.splitlines()
    if frame:  # the exception follows the last frame's indented source, and names its own kind
        kind, lines = "", list(dropwhile(lambda line: line.startswith(" "), lines[1:]))
    message = " ".join(text for line in lines if (text := line.strip()) and _LINK not in text)
    return ": ".join(filter(None, [kind, message]))


def malformed(error: ValidationError) -> str:
    problem = error.errors()[0]
    return f"malformed reply: {'.'.join(map(str, problem['loc']))}: {problem['msg']}"
