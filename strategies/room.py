"""This module gives the model room for classes that arrive after a run has begun."""

from dataclasses import replace

from continual.methods.base import Method, Setup
from continual.state import Memory, State
from faircfl.config.limits import LIMITS
from faircfl.core.errors import UserError


def with_room(
    method: Method, setup: Setup, server: State, memory: Memory, classes: int
) -> tuple[Setup, State]:
    """Return the setup and the server's state for a model of so many classes.

    Raises:
        UserError: with a clause that says why the model cannot grow so far.
    """
    if classes > (limit := LIMITS["scenario.max_classes"]):
        raise UserError(f"a model can have at most {limit:,} classes")
    wider = replace(setup, capacity=classes)
    try:
        with method.seeded(wider, "widening", classes):
            return wider, method.widened(wider, server, memory, setup.capacity)
    except UserError as error:
        raise UserError(
            f"the model has room for {setup.capacity} classes, and cannot grow: {error}. "
            "Start a new run, and leave it room with scenario.max_classes"
        ) from None
