"""The two engines that `faircfl run` starts itself."""

import shlex
from collections.abc import Sequence

from client_app import app as client
from client_app.host import Host
from client_app.hosting import Hosting
from continual.storage import Writer
from faircfl.config.objects import python_resume
from faircfl.config.schema import Config
from faircfl.ray_engine import run_on_ray
from server_app.flower_internals import LocalGrid
from server_app.session import session
from strategies.callbacks import CallbackLike

ONLY_NODE = 2  # Flower's node 1 is the SuperLink


def resume_command(config: Config) -> str:
    command = f"faircfl resume {shlex.quote(config.output)}" + " service=true" * config.service
    return python_resume(config) or command


def execute(
    config: Config, hosting: Hosting, quiet: bool, callbacks: Sequence[CallbackLike] = ()
) -> None:
    """Run the rounds that the folder of `config` still lacks."""
    writer = Writer()
    with session(config, writer, resume_command(config), quiet, callbacks) as current:
        if config.engine.name == "local":
            grid = LocalGrid({ONLY_NODE: client.app_of(Host(config, hosting, writer))})
            current.run(grid, simulated=True)
        else:
            run_on_ray(config, len(hosting.clients), current)
