"""This module finds the keys of a scenario that nobody set, and which therefore follow the data."""

from collections.abc import Collection
from typing import Any

from faircfl.config.choices import ChosenFiles
from faircfl.config.sources import names_clients
from faircfl.core.errors import UserError

FITTED_KEYS = ("clients", "clients_per_round", "tasks", "classes_per_task", "rounds_per_task")


def unset_keys(scenario: object, chosen: ChosenFiles, shown_to_fit: object) -> list[str]:
    """Return those of `FITTED_KEYS` that no file and no override sets.

    Args:
        scenario: the scenario's section of the resolved tree.
        chosen: the files and the overrides.
        shown_to_fit: the `to_fit` of a primary config that `--show` printed. Such a config names
            every key, but those that still have the value given here count as unset.
    """
    if not isinstance(shown_to_fit, dict):
        raise UserError("to_fit must be as `--show` printed it, or be left out")
    if not isinstance(scenario, dict):
        return []  # validation says what is wrong
    only_shown = {key for key, value in shown_to_fit.items() if scenario.get(key) == value}
    set_keys = _set_keys(chosen, only_shown)
    return [key for key in FITTED_KEYS if key in scenario and key not in set_keys]


def share_given_class_order(scenario: object, chosen: ChosenFiles) -> None:
    """Give all clients the scenario's `class_order`, if it has one and nobody has set `order`."""
    if not isinstance(scenario, dict):
        return  # validation says what is wrong
    if scenario.get("class_order") and "order" not in _set_keys(chosen):
        scenario["order"] = "shared"


def _set_keys(chosen: ChosenFiles, only_shown: Collection[str] = ()) -> set[str]:
    """Return the scenario's keys that an override sets, or a file unless they are `only_shown`."""
    set_keys = set(chosen.tree.get("scenario") or ()).difference(only_shown)
    for override in chosen.key_overrides:
        section, _, leaf = override.key_or_group.partition(".")
        if section != "scenario":
            continue
        set_keys.add(leaf)
        value = override.value()
        if isinstance(value, dict):  # as in scenario={clients:4}
            set_keys.update(value)
    return set_keys


def reconcile_client_counts(tree: dict[str, Any], unset: Collection[str]) -> None:
    """Change an unset default that would make a round pick more clients than there are."""
    if not unset:
        return
    scenario, data = tree["scenario"], tree["data"]
    clients, picks = scenario.get("clients"), scenario.get("clients_per_round")
    if type(clients) is not int or type(picks) is not int:
        return  # validation says what is wrong
    if picks > clients > 0:
        if "clients_per_round" in unset:
            scenario["clients_per_round"] = clients
        elif "clients" in unset and names_clients(str(data.get("_target_")), data.get("client")):
            scenario["clients"] = picks
