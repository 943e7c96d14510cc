"""An inbox fetches replies from a SuperLink, and never waits for one that is still uploading.

Flower's `Grid.pull_messages` does wait, for up to two hours. Meanwhile the deadline passes, and the
other sites' replies expire. This module does that method's steps itself, by Flower's private API.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from flwr.app import Error, Message
from flwr.app.message import make_message
from flwr.common.constant import ErrorCode
from flwr.common.serde_utils import metadata_from_proto
from flwr.proto.message_pb2 import ConfirmMessageReceivedRequest, PullObjectRequest
from flwr.proto.runtime_pb2 import PullAppMessagesRequest
from flwr.serverapp import Grid
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents

BROKEN_OFF = "the upload of its reply broke off"


def puller(grid: Grid) -> Callable[[Collection[str]], Iterable[Message]]:
    """Return the function that gives a grid's finished replies to the messages with these ids."""
    return Inbox(grid).pull if hasattr(grid, "_runtime_client") else grid.pull_messages


@dataclass
class _Upload:
    """An upload is a reply that the SuperLink has announced. It announces each only once."""

    metadata: Any
    missing: list[str]
    parts: dict[str, bytes] = field(default_factory=dict)
    is_broken: bool = False


class Inbox:
    """An inbox holds the parts that have come of each reply. `grid` is a SuperLink's."""

    def __init__(self, grid: Any) -> None:
        self._link = grid._runtime_client
        self._caller = {"node": grid.node, "run_id": grid.run.run_id}
        self._uploads: dict[str, _Upload] = {}  # by the id of the request

    def pull(self, message_ids: Collection[str]) -> list[Message]:
        """Return the replies that are whole now. An upload that is not asked for is given up."""
        for request in self._uploads.keys() - set(message_ids):
            self._release(request)
        if unanswered := set(message_ids) - self._uploads.keys():
            news = self._link.PullMessages(PullAppMessagesRequest(message_ids=unanswered))
            for reply, tree in zip(news.messages_list, news.message_object_trees, strict=True):
                parts = dict.fromkeys(part.object_id for part in iterate_object_tree(tree))
                upload = _Upload(reply.metadata, missing=list(parts))
                self._uploads[reply.metadata.reply_to_message_id] = upload

        replies = []
        for request, upload in list(self._uploads.items()):
            self._fetch_parts(upload)
            if upload.is_broken or not upload.missing:
                self._release(request)
                replies.append(_reply_of(upload))
        return replies

    def _fetch_parts(self, upload: _Upload) -> None:
        """Fetch a reply's missing parts, up to the first that has not come."""
        while upload.missing:
            part = upload.missing[0]
            found = self._link.PullObject(PullObjectRequest(object_id=part, **self._caller))
            if not found.object_available:
                upload.is_broken = not found.object_found
                return
            upload.parts[upload.missing.pop(0)] = found.object_content

    def _release(self, request: str) -> None:
        """Forget a reply, and have the SuperLink delete its parts."""
        reply = self._uploads.pop(request).metadata.message_id
        self._link.ConfirmMessageReceived(
            ConfirmMessageReceivedRequest(message_object_id=reply, **self._caller)
        )


def _reply_of(upload: _Upload) -> Message:
    if upload.is_broken:
        return _error_reply(upload, BROKEN_OFF)
    with suppress(ValueError, KeyError, TypeError):
        reply = inflate_object_from_contents(upload.metadata.message_id, upload.parts)
        if isinstance(reply, Message):
            return reply
    return _error_reply(upload, "its reply is not a Flower message")


def _error_reply(upload: _Upload, reason: str) -> Message:
    metadata = metadata_from_proto(upload.metadata)
    return make_message(metadata, error=Error(ErrorCode.MESSAGE_UNAVAILABLE, reason))
