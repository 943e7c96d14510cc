"""Runs of the two Flower apps over an in-process network, on which messages can be intercepted."""

import json
import shlex
import shutil
from pathlib import Path

import tomli_w
from flwr.app import Context, RecordDict
from support import TINY, merged

from client_app import wire
from client_app.app import remote_app
from faircfl.cli import main
from server_app.app import app as server_app
from server_app.flower_internals import LocalGrid

PLUGINS = ["probes.Crashing", "probes.FallingBack"]


def passing(message, deliver):
    return deliver(message)


def simulated(nodes=1, intercept=passing):
    """A grid of nodes that share a simulation's clients.

    `intercept(message, deliver)` returns the reply to each message.
    """
    configs = [{"partition-id": n, "num-partitions": nodes} for n in range(nodes)]
    app = remote_app({})
    return _grid(dict(enumerate(configs, 2)), lambda: app, intercept)


def site(name, data, state, **rules):
    """The `--node-config` of a real site, whose policy admits the tests' plug-ins.

    Unless `rules` say otherwise, it sends what a simulated client would.
    """
    as_simulated = {"split_key": "seed", "exact": True, "min_count": 1}
    write_policy(state, **as_simulated | {"classes": PLUGINS} | rules)
    return {"name": name, "data-path": str(data), "state-dir": str(state)}


def write_policy(folder, **rules):
    Path(folder).mkdir(parents=True, exist_ok=True)
    (Path(folder) / "policy.toml").write_text(tomli_w.dumps(rules))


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
        self.homes = [Path(config["state-dir"]) for config in configs.values()]

    @property
    def are_exact(self):
        return all("exact = true" in (home / "policy.toml").read_text() for home in self.homes)

    def approve(self, schema):
        for home in self.homes:
            home.mkdir(parents=True, exist_ok=True)
            shutil.copy(schema, home / "schema.yaml")

    def __getattr__(self, name):
        return getattr(self._grid, name)


def _grid(configs, app, intercept):
    def node(id_, config):
        context = Context(1, id_, config, RecordDict(), {})
        return lambda message, _: intercept(message, lambda each: app()(each, context))

    return LocalGrid({id_: node(id_, config) for id_, config in configs.items()})


def run_on(grid, folder, *overrides, base=TINY):
    """Does what `flwr run` does, and returns the run's folder.

    Real sites get a schema if the run has none, and approve the run's. If they all allow it, the
    run is exact unless it says otherwise.
    """
    lines = merged(base, overrides, [f"output={folder}"])
    given = {line.partition("=")[0]: line for line in lines}
    if isinstance(grid, RealSites) and "data.schema" not in given:
        roles = [given[key] for key in ("data.label", "data.group", "data.text") if key in given]
        folders = [each for each in grid.folders if Path(each).exists()]
        lines.append(schema_of(folders, Path(f"{folder}.yaml"), *roles))
    if isinstance(grid, RealSites) and grid.are_exact and "privacy.epsilon" not in given:
        lines = merged(["privacy.exact=true"], lines)
    _approve(grid, lines)
    _serve(grid, lines, resume="")
    return Path(folder)


def resume_on(grid, folder, *overrides):
    _approve(grid, overrides)
    _serve(grid, overrides, resume=str(folder))


def _approve(grid, overrides):
    for line in overrides:
        if isinstance(grid, RealSites) and line.startswith("data.schema="):
            grid.approve(line.partition("=")[2])


def _serve(grid, overrides, resume):
    if isinstance(grid, RealSites):  # its nodes are all there at once, and so need no waiting for
        overrides = merged(["faults.join_timeout=0"], overrides)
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


def editing_task(change):
    """An intercept by which the server asks for something else than it told the user."""

    def intercept(message, deliver):
        header = json.loads(wire.header_of(message.content))
        change(header["task"])
        message.content[wire.HEADER]["json"] = json.dumps(header)
        return deliver(message)

    return intercept
