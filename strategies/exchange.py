"""The exchange sends requests to nodes and returns their replies, which are not trusted."""

import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import dropwhile
from typing import Any, NamedTuple

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid
from pydantic import ValidationError

from client_app import joined_arrays, wire
from client_app.protocol.replies import (
    Acknowledgement,
    EvaluationReply,
    Failure,
    FailureKind,
    Hello,
    Refusal,
    Reply,
    Response,
)
from client_app.protocol.requests import (
    EvaluateRequest,
    HelloRequest,
    ModelRequest,
    NoticeRequest,
    ReceiptRequest,
    Request,
)
from strategies.inbox import puller

MAX_HEADER_CHARACTERS = 64 * 2**20
FIRST_POLL, SLOWEST_POLL = 0.005, 0.5  # seconds between two looks for replies
POLLING_SHARE = 0.1  # of the time that a SuperLink may spend on those looks
# Flower drops a reply that outlives its request, so requests outlive the wait for them.
TTL_MARGIN = 60.0
# How Flower words an exception, and the line with which pydantic ends each of its problems.
_WRAPPED = re.compile(r"<class '(?:\w+\.)*([\w()]+)'>:<'(.*)'>", re.DOTALL)
_LINK = "For further information visit "
# Every other request is answered by a `Reply`.
_RESPONSES: dict[type[Request], type[Response]] = {
    HelloRequest: Hello,
    EvaluateRequest: EvaluationReply[Any],
    NoticeRequest: Acknowledgement,
    ModelRequest: Acknowledgement,
    ReceiptRequest: Acknowledgement,
}

Requests = Mapping[int, Request]  # by node


class Stopped(Exception):
    """The run was asked to stop."""


class Delivery(NamedTuple):
    """A delivery is what came back for one request.

    Attributes:
        node: the node that was asked.
        clients: the clients that it was asked about.
        response: its reply, or a `Refusal` if nothing usable came. The answers within a `Reply`
            are unchecked until `screening.answers` has read them.
        content: the reply's records, which hold its arrays. It is empty if the node was silent.
    """

    node: int
    clients: Sequence[str]
    response: Response
    content: RecordDict


class _Sent(NamedTuple):
    message_id: str
    node: int
    clients: Sequence[str]
    expected: type[Response]


class Exchange:
    """An exchange is the server's line to the nodes.

    Flower's own `Grid.send_and_receive` polls only every 3 s, and cannot be stopped.

    Args:
        grid: Flower's connection to the nodes.
        stop: once this is set, every wait ends by raising `Stopped`.
        real_sites: whether the nodes are reached through a SuperLink.
    """

    def __init__(self, grid: Grid, stop: threading.Event, real_sites: bool) -> None:
        self._grid, self._stop, self._real_sites = grid, stop, real_sites
        self._pull = puller(grid)
        self._watchers: list[Callable[[list[Delivery]], None]] = []

    def watch(self, watcher: Callable[[list[Delivery]], None]) -> None:
        """Show `watcher` all deliveries before their asker gets them. It may raise an error."""
        self._watchers.append(watcher)

    def connected_nodes(self) -> set[int]:
        """Return the ids of the nodes that Flower can reach now."""
        return set(self._grid.get_node_ids())

    def ask(self, requests: Requests, timeout: float) -> list[Delivery]:
        """Send each node its request, and return a delivery for each within `timeout` seconds."""
        [deliveries] = self.ask_in_waves([requests], timeout)
        return deliveries

    def ask_in_waves(self, waves: Sequence[Requests], timeout: float) -> Iterator[list[Delivery]]:
        """Yield each wave's deliveries in turn, so that only one wave's are in memory at a time.

        Real sites all start at once, since their replies wait at the SuperLink. A
        simulation's wave starts when the caller asks for it. `timeout` covers all the waves.
        """
        packer = wire.Packer(join_arrays=self._real_sites)
        # A later wave's replies wait while the earlier ones are merged.
        ttl = timeout * min(len(waves), 2) + TTL_MARGIN
        sending = (self._send(wave, packer, ttl) for wave in waves)
        sent_waves = list(sending) if self._real_sites else sending
        deadline = time.monotonic() + timeout
        for sent in sent_waves:
            yield self._collect(sent, deadline)

    def pause(self, seconds: float) -> None:
        """Wait, or raise `Stopped` as soon as the run is asked to stop."""
        if self._stop.wait(seconds):
            raise Stopped

    def _send(self, requests: Requests, packer: wire.Packer, ttl: float) -> list[_Sent]:
        self.pause(0)
        messages = {
            node: Message(
                packer.pack(request),
                node,
                request.message_type,
                ttl=ttl,
                group_id=str(request.round),
            )
            for node, request in sorted(requests.items())
        }
        # Pushing gives each message its id. Flower turns down those to a node that has left.
        accepted = set(self._grid.push_messages(list(messages.values()))) if messages else set()
        return [
            _Sent(
                message.metadata.message_id if message.metadata.message_id in accepted else "",
                node,
                requests[node].client_names(),
                _RESPONSES.get(type(requests[node]), Reply[Any]),
            )
            for node, message in messages.items()
        ]

    def _collect(self, sent: Sequence[_Sent], deadline: float) -> list[Delivery]:
        # Replies are matched by id, since Flower's own errors do not come from the failed node.
        replies: dict[str, Message] = {}
        waiting, delay = {each.message_id for each in sent if each.message_id}, FIRST_POLL
        while waiting:
            start = time.monotonic()
            for reply in self._pull(waiting):
                replies[reply.metadata.reply_to_message_id] = reply
            waiting = waiting - replies.keys()
            # Replies may come during a slow look, so the last look begins after the deadline.
            if not waiting or start >= deadline:
                break
            # A look costs a SuperLink about as long as it takes, so slow ones are spaced out.
            self.pause(min(max(delay, (time.monotonic() - start) / POLLING_SHARE), SLOWEST_POLL))
            delay = min(1.1 * delay, SLOWEST_POLL)
        self.pause(0)  # errors from nodes that a stop cut off are not the clients' failures
        deliveries = [_delivery(each, replies.get(each.message_id)) for each in sent]
        for watcher in self._watchers:
            watcher(deliveries)
        return deliveries


def malformed(error: ValidationError) -> str:
    """Return a line that names the first field in which a reply breaks the protocol."""
    problem = error.errors()[0]
    return f"malformed reply: {'.'.join(map(str, problem['loc']))}: {problem['msg']}"


def _delivery(sent: _Sent, reply: Message | None) -> Delivery:
    content = RecordDict()
    if reply is None:
        response: Response = _refusal("no reply in time", "timeout")
    elif reply.has_error():
        reason = _without_traceback(reply.error.reason or "")
        response = _refusal(reason or f"Flower's error {reply.error.code}")
    else:
        content = reply.content
        response = _read(content, sent.expected)
    return Delivery(sent.node, sent.clients, response, content)


def _read(content: RecordDict, expected: type[Response]) -> Response:
    key, kind = (wire.REFUSAL, Refusal) if wire.REFUSAL in content else (wire.HEADER, expected)
    try:
        joined_arrays.separate(content)
        header = wire.header_of(content, key)
        if len(header) > MAX_HEADER_CHARACTERS:
            return _refusal("the reply's header is too large")
        return kind.model_validate_json(header)
    except KeyError:
        return _refusal("the reply has no header")
    except ValidationError as error:
        return _refusal(malformed(error))
    except ValueError as error:
        return _refusal(str(error))


def _refusal(text: str, kind: FailureKind = "error") -> Refusal:
    return Refusal(failure=Failure(text=text, kind=kind))


def _without_traceback(reason: str) -> str:
    """Return an error of Flower's on one line, without the traceback that Ray puts before it."""
    kind = ""
    if wrapped := _WRAPPED.fullmatch(reason):
        kind, reason = wrapped.groups()
    _, frame, rest = reason.rpartition('\n  File "')
    lines = rest.splitlines()
    if frame:  # the exception follows the last frame's indented source, and names its own kind
        kind, lines = "", list(dropwhile(lambda line: line.startswith(" "), lines[1:]))
    message = " ".join(text for line in lines if (text := line.strip()) and _LINK not in text)
    return ": ".join(filter(None, [kind, message]))
