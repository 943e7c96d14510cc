"""The controls, in the order of a report's tables. conf/control/ holds each one's settings."""

from typing import NamedTuple


class Control(NamedTuple):
    purpose: str  # a clause that follows its name
    choices: dict[str, str]  # that make it what it is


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
