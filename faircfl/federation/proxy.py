"""nginx, as the sites' only way to the SuperLink."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from faircfl.federation.processes import Service

CONFIGURATION = Path(__file__).with_name("nginx.conf")
# The two addresses in that file.
LISTEN, SUPERLINK = "listen 8443 ", "server 127.0.0.1:9093;"
STARTED = "start worker process "
# Debian puts nginx here, which only root has on its PATH.
SYSTEM_PROGRAMS = "/usr/sbin"


def find_nginx() -> str | None:
    return shutil.which("nginx") or shutil.which("nginx", path=SYSTEM_PROGRAMS)


def why_unavailable() -> str | None:
    if not find_nginx():
        return "nginx is not installed"
    if not CONFIGURATION.exists():
        return f"{CONFIGURATION} is missing, as it is in a copy from Flower Hub"
    return None


def launch(folder: Path, listen: str, superlink: str, host: Sequence[str] = ()) -> Service:
    """`folder` holds the server's certificate and key, and the addresses are `HOST:PORT`."""
    text = CONFIGURATION.read_text(encoding="utf-8")
    text = text.replace(LISTEN, f"listen {listen} ").replace(SUPERLINK, f"server {superlink};")
    configuration, scratch = folder.resolve() / CONFIGURATION.name, folder.resolve() / "proxy"
    configuration.write_text(text, encoding="utf-8")
    scratch.mkdir(exist_ok=True)
    command = [*host, find_nginx() or "nginx", "-p", str(scratch), "-c", str(configuration)]
    return Service("the proxy", command, os.environ, scratch)
