"""This module calls a selector, which may be the user's own, and checks what it returns."""

import json
from collections.abc import Container
from typing import Any

from faircfl.core.errors import UserError
from strategies.selectors.base import Outcome, Pick, Selection, SelectionContext, Selector


def checked_picks(
    selector: Selector, context: SelectionContext, state: dict[str, Any], reachable: Container[str]
) -> Selection:
    """Call `select`, and raise `UserError` unless it returns picks that are all `reachable`."""
    name, answer = type(selector).__name__, selector.select(context, state)
    try:
        picks, state = answer
        picks = [Pick(pick.client, pick.reason) for pick in picks]
    except (AttributeError, TypeError, ValueError):
        raise UserError(
            f"{name}.select must return a list of Pick and a state, not {answer!r:.200}"
        ) from None
    if strangers := [pick.client for pick in picks if pick.client not in reachable]:
        raise UserError(f"{name} picked {strangers[0]!r}, which is not a candidate")
    return picks, _storable(state, f"{name}.select")


def checked_state(selector: Selector, outcome: Outcome, state: dict[str, Any]) -> dict[str, Any]:
    """Call `observe`, and raise `UserError` unless it returns a state that can be stored."""
    if not hasattr(selector, "observe"):  # a selector need not be a subclass of ours
        return state
    return _storable(selector.observe(outcome, state), f"{type(selector).__name__}.observe")


def _storable(state: object, source: str) -> dict[str, Any]:
    """Return the state, unless a resumed run would get it back changed or not at all."""
    if not isinstance(state, dict):
        raise UserError(f"{source} must return a dictionary as its state, not {state!r:.200}")
    try:
        json.dumps(state, allow_nan=False)
        _require_text_keys(state)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"{source} returned a state that cannot be stored as JSON: {error}. Use only text, "
            "finite numbers, lists, and dictionaries whose keys are text. For an array, use its "
            "tolist()."
        ) from None
    return state


def _require_text_keys(value: object) -> None:
    """Raise `TypeError` for a key that JSON would silently turn into text."""
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                raise TypeError(f"the key {key!r} is not text")
        value = list(value.values())
    if isinstance(value, list | tuple):
        for each in value:
            _require_text_keys(each)
