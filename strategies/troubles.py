"""What is wrong with each client now, and telling a real site so."""

import time
from typing import NamedTuple

from strategies.messaging import NO_REPLY
from strategies.round import Round


class Trouble(NamedTuple):
    stage: str
    cause: str


class Troubles:
    """A failure stands until the client gets through the stage at which it failed."""

    def __init__(self) -> None:
        self.current: dict[str, Trouble] = {}
        self.contacts: dict[str, float] = {}  # when each client's node last answered
        self._told: dict[str, Trouble] = {}

    def heard_from(self, client: str) -> None:
        self.contacts[client] = time.time()

    def review(self, round_: Round) -> None:
        record = round_.record
        evaluated = {row.client for row in (*record.rows, *record.steering_rows)}
        passed = {"roll call": round_.present, "train": record.trained}
        for client, (stage, _) in list(self.current.items()):
            # A node that cannot join is asked, and so fails, again at every roll call.
            is_over = stage == "join" or (stage == "aggregate" and bool(record.trained))
            if is_over or client in passed.get(stage, evaluated):
                del self.current[client]
        self.current |= {f["client"]: Trouble(f["stage"], f["cause"]) for f in record.failures}
        self._told = {c: told for c, told in self._told.items() if self.current.get(c) == told}

    def untold(self) -> dict[str, Trouble]:
        """Each trouble once. A node that does not answer would not take a notice either."""
        news = {c: each for c, each in self.current.items() if self._told.get(c) != each}
        self._told |= news
        return {client: each for client, each in news.items() if each.cause != NO_REPLY}
