"""Sending requests to nodes and sorting their replies, which are not trusted."""

import re
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import dropwhile
from typing import Any, NamedTuple

from flwr.app import ArrayRecord, Message, RecordDict
from flwr.serverapp import Grid
from pydantic import ValidationError

from client_app import messages
from client_app.messages import Reply, Request

MAX_HEADER_CHARACTERS = 64 * 2**20
FIRST_POLL, SLOWEST_POLL = 0.005, 0.5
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
    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop
        self._sent: list[tuple[Message, Sequence[str]]] = []

    def address(
        self,
        message_type: str,
        requests: Requests,
        timeout: float,
    ) -> list[Message]:
        """One message for each node. `sort` matches replies to the last ones made."""
        self._sent = [
            (
                Message(
                    messages.pack(request, records),
                    node,
                    message_type,
                    ttl=timeout + TTL_MARGIN,
                    group_id=str(request.round),
                ),
                list(request.clients),
            )
            for node, (request, records) in sorted(requests.items())
        ]
        return [message for message, _ in self._sent]

    def exchange(self, grid: Grid, outgoing: Iterable[Message], timeout: float) -> list[Message]:
        """Like `Grid.send_and_receive`, which polls only every 3 s and cannot be stopped."""
        self.pause(0)
        waiting = {id_ for id_ in grid.push_messages(list(outgoing)) if id_}
        deadline, delay = time.monotonic() + timeout, FIRST_POLL
        replies: list[Message] = []
        while waiting:
            replies += grid.pull_messages(waiting)
            waiting -= {reply.metadata.reply_to_message_id for reply in replies}
            if not waiting or time.monotonic() >= deadline:
                break
            self.pause(delay)
            delay = min(1.1 * delay, SLOWEST_POLL)
        self.pause(0)  # errors from nodes that a stop cut off are not the clients' failures
        return replies

    def pause(self, seconds: float) -> None:
        if self._stop.wait(seconds):
            raise Stopped

    def sort(self, replies: Iterable[Message]) -> Iterator[Delivery]:
        # By message id: Flower's own error replies do not come from the node that failed.
        by_request = {reply.metadata.reply_to_message_id: reply for reply in replies}
        sent, self._sent = self._sent, []
        for message, clients in sent:
            reply = by_request.get(message.metadata.message_id)
            content = reply.content if reply and reply.has_content() else RecordDict()
            yield Delivery(message.metadata.dst_node_id, clients, _read(reply), content)


def _read(reply: Message | None) -> Reply[Any]:
    if reply is None:
        return Reply(refusal=NO_REPLY)
    if reply.has_error():
        return Reply(
            refusal=_cause(reply.error.reason or "") or f"Flower's error {reply.error.code}"
        )
    try:
        header = messages.header_of(reply.content)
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
