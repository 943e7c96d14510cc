"""This module starts Flower's SuperNode with our handler of messages, and sets its exit status."""

import os
import secrets
import sys
from dataclasses import replace
from importlib import import_module
from typing import Any

from flwr.common.constant import ISOLATION_MODE_PROCESS
from flwr.supercore.address import resolve_bind_address
from flwr.supercore.exit import ExitCode, flwr_exit
from flwr.supercore.tls import get_client_tls_args
from flwr.supernode.cli.flower_supernode import SuperNodeLifespanConfig

from client_app.site.folder import make_site_folder_private, site_folder_of
from faircfl.cli import BAD_INPUT
from faircfl.core.errors import UserError
from faircfl.federation.node.clock import Rejections
from faircfl.federation.node.messages import MessageHandler
from faircfl.federation.node.pace import Pace


def main() -> int:
    """Run a node with the arguments in `sys.argv`, and return its exit status."""
    try:
        return _run_node()
    except (UserError, OSError) as error:
        print(f"faircfl: {error}", file=sys.stderr)
        return BAD_INPUT


def _run_node() -> int:
    program: Any = import_module("flwr.supernode.cli.flower_supernode")
    config: SuperNodeLifespanConfig = program._parse_supernode_lifespan_config()
    _refuse_ways_around_the_gate(config)
    site_folder = site_folder_of(config.node_config)
    make_site_folder_private(site_folder)
    # In this mode Flower starts no executor, and none that lacks the secret can take a task.
    program._parse_supernode_lifespan_config = lambda: replace(
        config, isolation=ISOLATION_MODE_PROCESS, superexec_auth_secret=secrets.token_bytes(32)
    )
    rejections = Rejections()
    name = str(config.node_config.get("name", "A site"))
    handler = MessageHandler(name, site_folder, _runtime_arguments(config))
    _put_into_flowers_loop(handler)
    try:
        program.flower_supernode()
        # Flower's loop returns only after an error, which it has logged. The node would then hang.
        flwr_exit(ExitCode.SUPERNODE_CONNECTION_ERROR, "The node stops after the error above.")
    except SystemExit as ending:
        if rejections.cause:  # which Flower takes for a request to stop
            raise UserError(rejections.cause) from None
        return ending.code if isinstance(ending.code, int) else 1
    finally:
        handler.stop()


def _refuse_ways_around_the_gate(config: SuperNodeLifespanConfig) -> None:
    if config.isolation == ISOLATION_MODE_PROCESS:
        raise UserError(
            "--isolation process leaves the code to another program, which would not check it. "
            "Leave that option out"
        )
    if config.runtime_dependency_install:
        raise UserError(
            "--allow-runtime-dependency-installation would run packages that the site has not "
            "approved. Leave that option out, and install what a run needs"
        )


def _runtime_arguments(config: SuperNodeLifespanConfig) -> list[str]:
    """Return the arguments with which `flwr-clientapp` reaches this node, and ends with it."""
    host = f"[{config.host}]" if ":" in config.host else config.host
    is_insecure = config.runtime_certificates is None
    return [
        f"--runtime-api-address={resolve_bind_address(f'{host}:{config.port}')}",
        f"--parent-pid={os.getpid()}",
        *get_client_tls_args(is_insecure, config.runtime_root_certificates_path),
    ]


def _put_into_flowers_loop(handler: MessageHandler) -> None:
    pace = Pace()

    def pull(**arguments: Any) -> int | None:
        run_id = handler.pull(**arguments)
        if run_id is not None:
            pace.note_message()
        return run_id

    loop: Any = import_module("flwr.supernode.start_client_internal")
    loop.time, loop._pull_and_store_message = pace, pull
