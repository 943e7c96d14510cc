"""This module holds every use of Flower's private API, above all an in-process `Grid`."""

import uuid
from collections.abc import Callable, Iterable, Mapping

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.serverapp import Grid
from flwr.supercore.exit import add_exit_handler
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

RUN_ID = 1


class LocalGrid(Grid):
    """This grid calls a node's ClientApp as soon as a message is pushed. `apps` are by node id."""

    def __init__(
        self, apps: Mapping[int, ClientApp], node_config: Mapping[str, str] | None = None
    ) -> None:
        self._apps, self._node_config = apps, node_config or {}
        self._replies: dict[str, Message] = {}
        self._run = Run.create_empty(RUN_ID)
        # No message can be made before these are set.
        TaskIdentity.task_id, TaskIdentity.run_id = 1, RUN_ID
        TaskIdentity.node_id = SUPERLINK_NODE_ID

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> Iterable[int]:
        return list(self._apps)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        ids = []
        for message in messages:
            id_ = uuid.uuid4().hex
            ids.append(id_)
            message.metadata.__dict__["_message_id"] = id_  # it has no setter
            self._replies[id_] = self._deliver(message)
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return [self._replies.pop(id_) for id_ in message_ids if id_ in self._replies]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        return self.pull_messages(self.push_messages(messages))

    def _deliver(self, message: Message) -> Message:
        """Return the node's reply, which is an error reply if its app raises, as in Flower."""
        node = message.metadata.dst_node_id
        # The apps keep nothing in the context, so there is no state to roll back.
        context = Context(RUN_ID, node, dict(self._node_config), RecordDict(), run_config={})
        try:
            return self._apps[node](message, context)
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=message)


def before_exit(action: Callable[[], None]) -> None:
    """Have `action` called in the main thread when Flower ends this process, before Ray ends."""
    add_exit_handler(action)


def is_simulation(grid: Grid) -> bool:
    """Return whether the grid's nodes are simulated, and not a SuperLink's real sites."""
    return type(grid).__name__ in ("InMemoryGrid", LocalGrid.__name__)
