"""This module makes private what earlier starts of Flower's programs have left on disk."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from client_app.ray_home import LOCAL_SUPERLINK
from faircfl.core.private import make_private

# In Flower's own folder, these hold a SuperLink's database and log, and the apps that were run.
_STATE_FOLDERS = (LOCAL_SUPERLINK, "apps")
# SQLite keeps recent changes beside a database, and gives those files the database's mode.
_DATABASE_SUFFIXES = ("", "-wal", "-shm", "-journal")


def make_flower_state_private(flower_home: Path, arguments: Sequence[str]) -> None:
    """Make private the state in Flower's folder, and any database that a program is given."""
    for name in _STATE_FOLDERS:
        make_private(flower_home / name)
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--database", nargs="?")
    if database := parser.parse_known_args(arguments)[0].database:
        file = Path(database.removeprefix("sqlite:///")).expanduser().resolve()
        if file.is_file():
            for suffix in _DATABASE_SUFFIXES:
                make_private(file.with_name(file.name + suffix))
