"""This module reads a folder's `run.json` for the other migrations, and makes their one write."""

import json
from pathlib import Path

from continual.runtime.storage import write_atomically
from server_app.store.migrations.configs import Json
from server_app.store.migrations.json_files import OLD_FORMATS, migrate_file


def upgrade_format(folder: Path) -> None:
    """Store an old run's `run.json` in format 3. Call this before writing to a stored run.

    An older release then refuses the folder by its format, and never meets a file of today's.
    """
    file = folder / "run.json"
    run = json.loads(file.read_bytes())
    if run["format"] in OLD_FORMATS:
        write_atomically(file, json.dumps(migrate_file(run, file), indent=1).encode())


def migrated_run(folder: Path) -> Json:
    """Return the `run.json` of a folder that has been opened already, and so is sound."""
    file = folder / "run.json"
    return {"replaced": []} | migrate_file(json.loads(file.read_bytes()), file)
