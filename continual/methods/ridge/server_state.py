"""This module defines what ridge's server keeps in every checkpoint."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from continual.state import Arrays, TypedState


@dataclass(frozen=True)
class ServerState(TypedState):
    """The server keeps its solution. The sums themselves are in its memory.

    A task's sums are either a part of the `ledger`, or only added to the `undivided` sums. A run
    has both if it began in format 1 or 2, which had no ledger.

    Attributes:
        weights: the shared classifier, of shape (features, classes).
        sent: for each client, its last task that is in the undivided sums.
        tasks: the classes of every task in the undivided sums.
        unscaled: for personal heads, the "fitted" weights before any rescaling, and the "shift"
            that equalising adds to them.
        fit: the fit's "size", "plain" features, "penalty", "error" and "leverage". It is empty if
            nothing needed them.
        groups: the names of the groups in the sums.
        withdrawals: the number of clients that have been taken out.
        parts: for each client, its tasks that are in the ledger.
        contributions: for each of those clients, the fields of its `Contribution`.
    """

    weights: np.ndarray
    sent: dict[str, int]
    tasks: list[list[int]]
    unscaled: Arrays = field(default_factory=dict)
    fit: dict[str, float] = field(default_factory=dict)
    groups: list[str] = field(default_factory=list)
    withdrawals: int = 0
    parts: dict[str, list[int]] = field(default_factory=dict)
    contributions: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def flagged(self) -> set[str]:
        """These are the clients whose parts are left out of the model."""
        return {name for name, each in self.contributions.items() if each["harm"]}

    def has_part(self, client: str, task: int) -> bool:
        return task in self.parts.get(client, ())

    def lacks(self, client: str, task: int) -> bool:
        """Return whether the server has yet to get the sums of this task of this client."""
        return task > self.sent.get(client, 0) and not self.has_part(client, task)
