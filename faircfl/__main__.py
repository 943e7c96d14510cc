"""This module is `python -m faircfl`, which does the same as the `faircfl` command."""

from faircfl.cli import main
from faircfl.core.places import search_current_folder_last

if __name__ == "__main__":
    search_current_folder_last()
    raise SystemExit(main())
