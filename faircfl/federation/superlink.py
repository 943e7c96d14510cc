"""This script runs the server's SuperLink, as the package `link` describes.

It is started by its path, so that it is of the same copy of faircfl as its starter.
"""

import sys
from collections.abc import Sequence
from pathlib import Path


def command(arguments: Sequence[str]) -> list[str]:
    """Return the command that runs a SuperLink. It takes the arguments of `flower-superlink`."""
    return [sys.executable, "-P", __file__, *arguments]


if __name__ == "__main__":
    root = str(Path(__file__).resolve().parents[2])
    if root not in sys.path:
        sys.path.insert(0, root)
    from faircfl.federation.link.main import main

    sys.argv[0] = "flower-superlink"
    main()
