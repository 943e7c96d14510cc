"""A real site's state folder holds its key and its own models, so only its owner may read it."""

import re
from pathlib import Path

from client_app import split_key
from faircfl.core.private import make_own_part_private

_RUN_ID = re.compile(r"[0-9a-f]{32}")  # which names the folder of each run's states


def make_state_private(state_dir: Path) -> None:
    """Create a site's state folder, or make private what it holds already."""

    def is_ours(entry: Path) -> bool:
        return entry.name == split_key.FILE or bool(_RUN_ID.fullmatch(entry.name))

    make_own_part_private(state_dir, is_ours)
