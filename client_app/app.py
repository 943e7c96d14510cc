"""This is the Flower ClientApp. It hands each message to a node, and replies by the outbox."""

import logging
from collections.abc import Callable, Mapping
from functools import partial

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from client_app import outbox, wire
from client_app.hosted import HostedClients, is_real_site, simulated_clients, site_client
from client_app.node import Node
from client_app.policy import STRICTEST, NodeConfig, Policy
from client_app.protocol import REQUESTS, Acknowledgement, NoticeRequest, Request, Response
from client_app.ray_home import guard_flower_simulation
from continual.data.names import name_problem, printable
from continual.runtime.storage import Writer

logger = logging.getLogger(__name__)

# It returns the response to a request, and the policy of the node that gave it.
Server = Callable[[Request, Context], tuple[Response, Policy]]


def local_app(node: Node) -> ClientApp:
    """Return the app of a node in the server's own process.

    Its replies need not wait for the disk: it shares the server's writer, which works in order.
    """
    return _make_app(lambda request, context: (node.handle(request), node.policy))


def remote_app(objects: Mapping[str, object]) -> ClientApp:
    """Return the app of a SuperNode or a Ray actor, which sets up a node from the server's task.

    Args:
        objects: by group, the parts of a run that were given as Python objects.
    """
    return _make_app(_RemoteNodes(objects).serve)


def _make_app(serve: Server) -> ClientApp:
    app = ClientApp()
    for kind in REQUESTS:
        category, _, action = kind.message_type.partition(".")
        register = getattr(app, category)(action or "default")
        register(partial(_respond, serve, kind))
    return app


def _respond(serve: Server, kind: type[Request], message: Message, context: Context) -> Message:
    def handle() -> tuple[Response, Policy]:
        request = wire.unpack_request(kind, message.content)
        if isinstance(request, NoticeRequest):
            # No data is read for a notice, since the data may be what it is about.
            logger.warning("faircfl: the server says: %s", printable(request.text))
            return Acknowledgement(), STRICTEST
        return serve(request, context)

    return Message(outbox.release(handle, _site_name(context.node_config)), reply_to=message)


def _site_name(node_config: NodeConfig) -> str | None:
    name = str(node_config.get("name", ""))
    return name if name and not name_problem(name) else None


class _RemoteNodes:
    """A Ray actor serves many messages, for any of a run's nodes, from one copy of the data."""

    def __init__(self, objects: Mapping[str, object]) -> None:
        self._objects = objects
        self._nodes: dict[tuple[str, int | None], Node] = {}

    def serve(self, request: Request, context: Context) -> tuple[Response, Policy]:
        config = context.node_config
        is_site = is_real_site(config, request.task)
        key = (request.run, context.node_id if is_site else None)
        # A node that fails below is not put back, so the next message gets a fresh one.
        node = self._nodes.pop(key, None)
        if node is None or node.task != request.task:
            node = Node(request.task, self._clients(request, config), Writer())
        response = (node if is_site else node.for_partition(config)).handle(request)
        node.writer.wait()  # a reply promises that the client's state is on disk
        self._nodes[key] = node
        return response, node.policy

    def _clients(self, request: Request, config: NodeConfig) -> HostedClients:
        if is_real_site(config, request.task):
            return site_client(request.task, config, request.run)
        return simulated_clients(request.task, self._objects)


guard_flower_simulation()
app = remote_app({})
