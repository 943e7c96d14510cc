"""This module starts nginx as the sites' only way to the SuperLink. nginx.conf says why."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from faircfl.federation.processes import Service

CONFIGURATION = Path(__file__).with_name("nginx.conf")
# These two addresses in that file are replaced.
LISTEN = "listen 8443 "
SUPERLINK = "server 127.0.0.1:9093;"
STARTED = "start worker process "  # what nginx logs once it listens
# Debian puts nginx here, which only root has on its PATH.
SYSTEM_PROGRAMS = "/usr/sbin"


def find_nginx() -> str | None:
    return shutil.which("nginx") or shutil.which("nginx", path=SYSTEM_PROGRAMS)


def why_unavailable() -> str | None:
    """Return why the proxy cannot start on this machine, or None if it can."""
    if not find_nginx():
        return "nginx is not installed"
    if not CONFIGURATION.exists():
        return f"{CONFIGURATION} is missing, as it is in a copy from Flower Hub"
    return None


def launch(folder: Path, listen: str, superlink: str, command_prefix: Sequence[str]) -> Service:
    """Start nginx.

    Args:
        folder: holds the server's certificate and key, and gets a copy of the configuration.
        listen: the HOST:PORT that the sites call.
        superlink: the HOST:PORT to which their calls are passed.
        command_prefix: the words that run a command on the server's host, if that is another.
    """
    text = CONFIGURATION.read_text(encoding="utf-8")
    text = text.replace(LISTEN, f"listen {listen} ").replace(SUPERLINK, f"server {superlink};")
    configuration = folder.resolve() / CONFIGURATION.name
    configuration.write_text(text, encoding="utf-8")
    scratch = folder.resolve() / "proxy"
    scratch.mkdir(exist_ok=True)
    nginx = find_nginx() or "nginx"
    command = [*command_prefix, nginx, "-p", str(scratch), "-c", str(configuration)]
    return Service("the proxy", command, os.environ, scratch)
