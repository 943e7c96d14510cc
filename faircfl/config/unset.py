"""The keys of a scenario that nobody set, and which therefore follow the data."""

from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.types import Override

from faircfl.config.sources import names_clients
from faircfl.core.errors import UserError

FITTED = ("clients", "clients_per_round", "tasks", "classes_per_task", "rounds_per_task")


def leave_unset(tree: dict[str, Any], files: dict[str, Any], overrides: Sequence[Override]) -> None:
    """Fill in `to_fit`, and keep the unset keys from contradicting those that are set."""
    scenario, shown = tree["scenario"], tree.setdefault("to_fit", {})
    if not isinstance(shown, dict):
        raise UserError("to_fit must be as `--show` printed it, or be left out")
    if not isinstance(scenario, dict):
        return  # validation says what is wrong
    # The output of --show, given back as a config, names every key and still sets none.
    named = {
        key
        for key in files.get("scenario") or ()
        if key not in shown or shown[key] != scenario.get(key)
    }
    for override in overrides:
        section, _, leaf = override.key_or_group.partition(".")
        if section == "scenario":
            named |= {leaf, *(value if isinstance(value := override.value(), dict) else ())}
    unset = [key for key in FITTED if key in scenario and key not in named]
    clients, picks = scenario.get("clients"), scenario.get("clients_per_round")
    if type(clients) is int and type(picks) is int and picks > clients > 0:
        data = tree["data"]
        if "clients_per_round" in unset:
            scenario["clients_per_round"] = clients
        elif "clients" in unset and names_clients(str(data.get("_target_")), data.get("client")):
            scenario["clients"] = picks
    tree["to_fit"] = {key: scenario[key] for key in unset}
