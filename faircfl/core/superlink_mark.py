"""A ServerApp inherits its SuperLink's environment, and so can tell whether that keeps replies."""

import os

_VARIABLE = "FAIRCFL_FORGETFUL_SUPERLINK"


def mark_forgetful_superlink() -> None:
    """Tell the programs that this SuperLink starts that its files hold no message."""
    os.environ[_VARIABLE] = "1"


def is_under_forgetful_superlink() -> bool:
    """Return whether this process was started by a SuperLink whose files hold no message."""
    return os.environ.get(_VARIABLE) == "1"
