"""What each selector, method and control does, in a clause that follows its name."""

from collections.abc import Sequence

from faircfl.config.controls import CONTROLS
from faircfl.report.groups import Group

SELECTORS = {
    "random": "picks clients by chance",
    "round_robin": "lets clients take turns",
    "everyone": "trains every client in every round",
    "low_participation": "picks the clients that have trained least often",
    "low_accuracy": "picks the least accurate clients",
    "low_average": "picks the clients that have taken part least, by six measures",
    "dynamic": "picks by participation, accuracy or both, and changes rule after an unfair round",
    "debt": "picks the clients whose classes the model serves worst",
    "power_of_choice": "picks the clients with the highest loss on a random shortlist",
    "oort": "picks clients with much data and a high loss",
    "fairfedcs": "picks by reputation and time waited",
    "ucb": "picks the clients whose turns raised accuracy most, and tries the rest now and then",
}
METHODS = {
    "ridge": "solves a linear classifier from sums that the clients send",
    "fedcil": "replays earlier classes from a generator",
    "fedavg": "averages the clients' networks",
    "fedprox": "averages networks, each held near the one that it started from",
    "qfedavg": "averages networks, with more weight for clients whose loss is high",
    "fedavg_er": "averages networks and trains on stored samples too",
    "fedavg_lwf": "averages networks that imitate the earlier model on its classes",
    "ewc": "holds on to important weights, at each client by itself",
    "fedavg_ewc": "averages networks and holds on to important weights",
    "gem": "protects stored samples, at each client by itself",
    "fedavg_gem": "averages networks and protects stored samples",
    "fedweit": "shares a base network and adds sparse weights for each task",
}


def terms(groups: Sequence[Group]) -> list[tuple[str, str]]:
    """Each name that these groups go by, once, with what it does."""
    found = {}
    contenders = [group for group in groups if not group.control]
    for key, meanings, kind in (
        ("method.name", METHODS, "method"),
        ("strategy.name", SELECTORS, "selector"),
    ):
        for name in (group.keys[key] for group in contenders if key in group.keys):
            found[name] = meanings.get(name, f"is your own {kind}")
    for name in filter(None, (group.control for group in groups)):
        purpose = f" that {CONTROLS[name].purpose}" if name in CONTROLS else ""
        found[name] = f"is a control{purpose}"
    return list(found.items())
