"""This module runs a simulation on one of the two engines that faircfl starts itself."""

from collections.abc import Sequence

from client_app.app import local_app
from client_app.node import Node
from continual.runtime.storage import Writer
from faircfl.ray.engine import run_on_ray
from server_app.flower_internals import LocalGrid
from server_app.opening import OpenedRun
from server_app.resuming import resume_command
from server_app.session import session
from strategies.callbacks import CallbackLike

ONLY_NODE = 2  # Flower's node 1 is the SuperLink


def execute(run: OpenedRun, quiet: bool, callbacks: Sequence[CallbackLike] = ()) -> None:
    """Play the rounds that a simulation's folder still lacks."""
    config, clients, writer = run.config, run.clients, Writer()
    assert clients is not None
    with session(run, writer, resume_command(config), quiet, callbacks) as current:
        if config.engine.name == "local":
            current.run(LocalGrid({ONLY_NODE: local_app(Node(run.task, clients, writer))}))
        else:
            run_on_ray(config, len(clients.names), current)
