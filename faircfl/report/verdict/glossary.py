"""This module says what each selector, method and control does, in a clause after its name."""

from collections.abc import Sequence

from faircfl.config.controls import CONTROLS
from faircfl.report.study.variants import Variant

SELECTORS = {
    "random": "picks clients by chance",
    "round_robin": "lets clients take turns",
    "everyone": "trains every client in every round",
    "low_participation": "picks the clients that have trained least often",
    "low_accuracy": "picks the least accurate clients",
    "low_average": "picks the clients that have taken part least, by six measures",
    "dynamic": "picks by participation, accuracy or both, and changes rule after an unfair round",
    "debt": "picks the clients whose classes the model serves worst",
    "worst_off": "picks the clients whose samples should lift the worst off most",
    "learnt": "picks by a policy that was trained by reinforcement on made-up federations",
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
    "pilora": "averages adapters of a pretrained network, and classifies by the nearest prototype",
    "fedavg_er": "averages networks and trains on stored samples too",
    "fedavg_lwf": "averages networks that imitate the earlier model on its classes",
    "ccvr": "averages networks and retrains the last layer on Gaussians of each class's features",
    "target": "averages networks that imitate the earlier model on samples made from it",
    "ewc": "holds on to important weights, at each client by itself",
    "fedavg_ewc": "averages networks and holds on to important weights",
    "gem": "protects stored samples, at each client by itself",
    "fedavg_gem": "averages networks and protects stored samples",
    "fedweit": "shares a base network and adds sparse weights for each task",
}


def terms(variants: Sequence[Variant]) -> list[tuple[str, str]]:
    """Return each method, selector and control of these variants once, with what it does."""
    meanings = {}
    contenders = [variant for variant in variants if not variant.control]
    for variant in contenders:
        if "method.name" in variant.keys:
            meanings[variant.method] = METHODS.get(variant.method, "is your own method")
    for variant in contenders:
        if "strategy.name" in variant.keys:
            meanings[variant.selector] = SELECTORS.get(variant.selector, "is your own selector")
    for variant in variants:
        if variant.control in CONTROLS:
            meanings[variant.control] = f"is a control that {CONTROLS[variant.control].purpose}"
        elif variant.control:
            meanings[variant.control] = "is a control"
    return list(meanings.items())
