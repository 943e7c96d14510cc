"""This module is `python -m faircfl`, which does the same as the `faircfl` command."""

import sys
from pathlib import Path

from faircfl.core.places import search_current_folder_last


def _never_search_a_stored_folder() -> None:
    """Take the current folder off `sys.path` if it is in a run or sweep, which anyone may send."""
    current = Path.cwd()
    folders = (current, *current.parents)
    if any((each / name).exists() for each in folders for name in ("run.json", "sweep.json")):
        sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != current]


if __name__ == "__main__":
    search_current_folder_last()
    _never_search_a_stored_folder()
    from faircfl.cli import main

    raise SystemExit(main())
