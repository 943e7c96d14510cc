"""The Flower ClientApp."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from client_app import joined_arrays, messages
from client_app.host import Host
from client_app.hosting import hosting_of, is_site
from client_app.out_of_memory import explaining_memory
from client_app.ray_home import guard_flower_simulation
from continual.data.names import name_problem, printable
from continual.storage import Writer
from faircfl.core.errors import UserError

logger = logging.getLogger(__name__)

Handler = Callable[[Host, messages.Request, RecordDict], RecordDict]

_HANDLERS: dict[str, Handler] = {
    messages.HELLO: Host.hello,
    messages.ROLL_CALL: Host.roll_call,
    messages.TRAIN: Host.train,
    messages.EVALUATE: Host.evaluate,
}
# A Ray actor serves many messages, for any of a run's nodes, from one copy of the data.
_hosts: dict[tuple[str, int], tuple[Host, Writer]] = {}


def make_app(serve: Callable[[Handler, Message, Context], RecordDict]) -> ClientApp:
    app = ClientApp()
    for message_type, handler in _HANDLERS.items():

        def respond(message: Message, context: Context, handler: Handler = handler) -> Message:
            try:
                with explaining_memory():
                    content = serve(handler, message, context)
            except UserError as error:
                name = str(context.node_config.get("name", ""))
                site = name if name and not name_problem(name) else None
                content = messages.pack(messages.Reply[None](refusal=str(error), site=site))
            return Message(content, reply_to=message)

        category, _, action = message_type.partition(".")
        getattr(app, category)(action or "default")(respond)
    app.query(messages.NOTICE.partition(".")[2])(_log_notice)
    return app


def _log_notice(message: Message, context: Context) -> Message:
    """It reads no data, since the data may be what the notice is about."""
    logger.warning("faircfl: the server says: %s", printable(_request(message).notice))
    return Message(messages.pack(messages.Reply[None]()), reply_to=message)


def app_of(host: Host) -> ClientApp:
    """For a host in the server's process, whose writer orders its states before the commit."""
    return make_app(lambda handler, message, _: handler(host, _request(message), message.content))


def _request(message: Message) -> messages.Request:
    return messages.Request.model_validate_json(messages.header_of(message.content))


def app_with(objects: dict[str, Any]) -> ClientApp:
    """`objects` are those of a run that was started from Python."""
    return make_app(partial(_serve, objects=objects))


def _serve(
    handler: Handler, message: Message, context: Context, objects: dict[str, Any]
) -> RecordDict:
    request = _request(message)
    is_real = is_site(context.node_config)
    key = (request.run, context.node_id if is_real else 0)
    if key not in _hosts:
        config, writer = request.config.with_objects(objects), Writer()
        if is_real:  # the server's folders mean nothing here
            config = config.model_copy(update={"plugin_path": []})
        _hosts[key] = (
            Host(config, hosting_of(context.node_config, config, request.run), writer),
            writer,
        )
    host, writer = _hosts[key]
    host = host if is_real else host.of_node(context.node_config)
    joined_arrays.separate(message.content)
    content = handler(host, request, message.content)
    if is_real:
        joined_arrays.join(content)
    try:
        writer.wait()  # the reply promises that the state is on disk
    except Exception:
        del _hosts[key]
        raise
    return content


guard_flower_simulation()
app = app_with({})
