"""This is the Flower ClientApp. It hands each message to a node, and replies by the outbox."""

from collections.abc import Callable, Mapping
from functools import partial

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from client_app import outbox, wire
from client_app.causes import SiteError
from client_app.hosted import simulated_clients
from client_app.node import Node
from client_app.policy import NodeConfig, Policy
from client_app.protocol.replies import Response
from client_app.protocol.requests import REQUESTS, Request
from client_app.ray_home import guard_flower_simulation
from client_app.site.recording import Recorder
from client_app.site.settings import is_site_config
from client_app.site_handler import handle_at_site
from continual.data.names import name_problem
from continual.runtime.storage import Writer

# It takes the type of a request, its message and the node's context, and returns the reply.
Responder = Callable[[type[Request], Message, Context], Message]


def local_app(node: Node) -> ClientApp:
    """Return the app of a node in the server's own process.

    Its replies need not wait for the disk: it shares the server's writer, which works in order.
    """

    def respond(kind: type[Request], message: Message, context: Context) -> Message:
        def handle() -> tuple[Response, Policy]:
            return node.handle(wire.unpack_request(kind, message.content)), node.policy

        return Message(outbox.release(handle), reply_to=message)

    return _make_app(respond)


def remote_app(objects: Mapping[str, object]) -> ClientApp:
    """Return the app of a SuperNode or a Ray actor, which sets up a node from the server's task.

    Args:
        objects: by group, the parts of a simulation that were given as Python objects.
    """
    simulated = _SimulatedNodes(objects)

    def respond(kind: type[Request], message: Message, context: Context) -> Message:
        # The server's word alone never makes a node part of a simulation.
        if is_site_config(context.node_config):
            return _respond_at_site(kind, message, context.node_config)

        def handle() -> tuple[Response, Policy]:
            return simulated.serve(wire.unpack_request(kind, message.content), context.node_config)

        return Message(outbox.release(handle), reply_to=message)

    return _make_app(respond)


def _make_app(respond: Responder) -> ClientApp:
    app = ClientApp()
    for kind in REQUESTS:
        category, _, action = kind.message_type.partition(".")
        register = getattr(app, category)(action or "default")
        register(partial(respond, kind))
    return app


def _respond_at_site(kind: type[Request], message: Message, node_config: NodeConfig) -> Message:
    recorder = Recorder(node_config, kind.message_type)

    def handle() -> tuple[Response, Policy]:
        recorder.request = wire.unpack_request(kind, message.content)
        return handle_at_site(recorder.request, node_config, recorder)

    name = str(node_config.get("name", ""))
    sender = outbox.Sender(name if name and not name_problem(name) else None, recorder.record)
    return Message(outbox.release(handle, sender), reply_to=message)


class _SimulatedNodes:
    """A Ray actor serves many messages, for any of a run's nodes, from one copy of the data."""

    def __init__(self, objects: Mapping[str, object]) -> None:
        self._objects = objects
        self._nodes: dict[str, Node] = {}

    def serve(self, request: Request, node_config: NodeConfig) -> tuple[Response, Policy]:
        if request.task.simulation is None:
            advice = "start this SuperNode with name, data-path and state-dir in its --node-config"
            raise SiteError("node", advice)
        # A node that fails below is not put back, so the next message gets a fresh one.
        node = self._nodes.pop(request.run, None)
        if node is None or node.task != request.task:
            node = Node(request.task, simulated_clients(request.task, self._objects), Writer())
        response = node.for_partition(node_config).handle(request)
        node.writer.wait()  # a reply promises that the client's state is on disk
        self._nodes[request.run] = node
        return response, node.policy


guard_flower_simulation()
app = remote_app({})
