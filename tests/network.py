"""Runs of the two Flower apps over an in-process network, on which messages can be intercepted."""

import json
import shlex
from pathlib import Path

from flwr.app import Context, RecordDict
from support import TINY, merged

from client_app import wire
from client_app.app import remote_app
from faircfl.cli import main
from server_app.app import app as server_app
from server_app.flower_internals import LocalGrid


def passing(message, deliver):
    return deliver(message)


def simulated(nodes=1, intercept=passing):
    """A grid of nodes that share a simulation's clients.

    `intercept(message, deliver)` returns the reply to each message.
    """
    configs = [{"partition-id": n, "num-partitions": nodes} for n in range(nodes)]
    app = remote_app({})
    return _grid(dict(enumerate(configs, 2)), lambda: app, intercept)


def site(name, data, state, **more):
    """The `--node-config` of a real site that splits its tables as a simulation does."""
    places = {"data-path": str(data), "state-dir": str(state)}
    return {"name": name, **places, "split-key": "seed", **more}


def schema_of(paths, file, *options):
    """Drafts the schema of some tables, and returns the setting that names it."""
    assert main(["schema", *map(str, paths), *options, "--output", str(file)]) == 0
    return f"data.schema={file}"


class RealSites:
    """A grid that the server takes for a SuperLink's. `configs` are the nodes', by id."""

    def __init__(self, configs, intercept=passing):
        # A SuperNode starts a new process for each message.
        self._grid = _grid(configs, lambda: remote_app({}), intercept)
        self.folders = sorted({config["data-path"] for config in configs.values()})

    def __getattr__(self, name):
        return getattr(self._grid, name)


def _grid(configs, app, intercept):
    def node(id_, config):
        context = Context(1, id_, config, RecordDict(), {})
        return lambda message, _: intercept(message, lambda each: app()(each, context))

    return LocalGrid({id_: node(id_, config) for id_, config in configs.items()})


def run_on(grid, folder, *overrides, base=TINY):
    """Does what `flwr run` does, and returns the run's folder. Real sites' tables get a schema."""
    lines = merged(base, overrides, [f"output={folder}"])
    given = {line.partition("=")[0]: line for line in lines}
    if isinstance(grid, RealSites) and "data.label" in given and "data.schema" not in given:
        file = Path(f"{folder}.yaml")
        lines.append(schema_of(grid.folders, file, given["data.label"]))
    _serve(grid, lines, resume="")
    return Path(folder)


def resume_on(grid, folder, *overrides):
    _serve(grid, overrides, resume=str(folder))


def _serve(grid, overrides, resume):
    settings = {"overrides": shlex.join(overrides), "resume": resume}
    server_app(grid, Context(1, 1, {}, RecordDict(), settings))


def tampering(kind, change):
    """An intercept that lets `change(request, header, content)` edit the replies to one `kind`.

    It edits the reply's JSON and arrays in place, or returns a function from the request's
    message to another reply.
    """

    def intercept(message, deliver):
        reply = deliver(message)
        if message.metadata.message_type != kind.message_type or wire.REFUSAL in reply.content:
            return reply
        header = json.loads(wire.header_of(reply.content))
        request = kind.model_validate_json(wire.header_of(message.content))
        replacement = change(request, header, reply.content)
        reply.content[wire.HEADER]["json"] = json.dumps(header)
        return reply if replacement is None else replacement(message)

    return intercept


def tampered(kind, change):
    """A simulation's grid, on which the replies to one kind of request are changed."""
    return simulated(intercept=tampering(kind, change))
