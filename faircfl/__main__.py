import sys
from pathlib import Path

from faircfl.cli import main
from faircfl.core.places import ROOT

if __name__ == "__main__":
    # `python -m` puts the current folder first, where its files would hide faircfl's packages.
    if Path(sys.path[0]).resolve() == Path.cwd() != ROOT:
        sys.path.append(sys.path.pop(0))
    raise SystemExit(main())
