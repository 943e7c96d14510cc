"""This module tracks what is wrong with each client now, for the status and for its own log."""

import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from client_app.protocol.replies import FailureKind
from strategies.round import Round, Stage


class Problem(NamedTuple):
    """A problem is a failure that its client has not yet got over."""

    stage: Stage
    cause: str
    kind: FailureKind


class Health:
    """The clients' health is what the status shows of them, and no checkpoint holds.

    Attributes:
        contacts: when each client's node last answered, in seconds since 1970.
        absent: the clients that missed the last roll call.
        problems: each client's last failure, until it gets through the stage at which it failed.
        connected: how many sites were there a moment ago, if the run goes on after one has left.
    """

    def __init__(self, contacts: Mapping[str, float], connected: int | None = None) -> None:
        self.contacts, self.connected = dict(contacts), connected
        self.absent: list[str] = []
        self.problems: dict[str, Problem] = {}
        self._told: dict[str, Problem] = {}

    def heard_from(self, clients: Iterable[str]) -> None:
        """Note that these clients' node has just answered."""
        self.contacts |= dict.fromkeys(clients, time.time())

    def review(self, round_: Round) -> None:
        """Drop the problems that are over after this round, and add its failures."""
        record = round_.record
        evaluated = {row.client for row in (*record.rows, *record.steering_rows)}
        passed = {"roll call": round_.present, "train": record.trained}
        for client, (stage, _, _) in list(self.problems.items()):
            # A node that cannot join is asked, and so fails, again at every roll call.
            is_over = stage == "join" or (stage == "aggregate" and bool(record.trained))
            if is_over or client in passed.get(stage, evaluated):
                del self.problems[client]
        for failure in record.failures:
            problem = Problem(failure["stage"], failure["cause"], failure["kind"])
            self.problems[failure["client"]] = problem
        self._told = {c: told for c, told in self._told.items() if self.problems.get(c) == told}

    def take_untold(self) -> dict[str, Problem]:
        """Return the problems that their sites should hear of now. Each is returned only once."""
        news = {c: problem for c, problem in self.problems.items() if self._told.get(c) != problem}
        self._told |= news
        # A node that does not answer would not take a notice either.
        return {client: problem for client, problem in news.items() if problem.kind != "timeout"}
