"""This module lists the controls: the runs that a result is compared with, to see where it stands.

conf/control/ holds each one's settings.
"""

from typing import NamedTuple


class Control(NamedTuple):
    """A control is described by what it does, and defined by its method or selector.

    Attributes:
        purpose: what it does, as a clause that can follow its name.
        choices: by group, the choices without which it would not be this control.
    """

    purpose: str
    choices: dict[str, str]


# A report's tables list them in this order.
CONTROLS = {
    "frozen": Control("never learns", {"method": "frozen"}),
    "majority": Control("always answers the commonest class", {"method": "majority"}),
    "no_replay": Control("trains without replay", {"method": "fedcil"}),
    "no_consistency": Control("trains without the consistency losses", {"method": "fedcil"}),
    "round_robin": Control("lets clients take turns", {"strategy": "round_robin"}),
    "everyone": Control("trains every client in every round", {"strategy": "everyone"}),
    "alone": Control("trains each client by itself", {}),
    "joint": Control("trains one network on all data pooled", {"method": "joint"}),
}
