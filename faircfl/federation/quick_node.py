"""This script runs a site's SuperNode, as the package `node` describes.

It is started by its path, so that the node is of the same copy of faircfl as its starter.
"""

import sys
from collections.abc import Sequence
from pathlib import Path


def command(arguments: Sequence[str]) -> list[str]:
    """Return the command that runs a node. It takes the arguments of `flower-supernode`."""
    return [sys.executable, "-P", __file__, *arguments]


if __name__ == "__main__":
    root = str(Path(__file__).resolve().parents[2])
    if root not in sys.path:
        sys.path.insert(0, root)
    from faircfl.federation.node.main import main

    sys.argv[0] = "flower-supernode"
    sys.exit(main())
