"""What the server remembers between rounds, besides the method's state and the log."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, Field

from client_app.messages import Agreement
from continual.state import State
from continual.storage import Shelf
from fairness import Row
from strategies.selectors.base import Pick

# The commit on disk may be two rounds behind the clients, and a damaged one yields to a third.
ROLLBACK_ROUNDS = 3


def with_version(versions: list[int], round_: int) -> list[int]:
    """Add a round to those whose state is final, and forget those that no resume can need."""
    horizon = round_ + 1 - ROLLBACK_ROUNDS
    settled = [version for version in versions if version <= horizon]
    return [*settled[-1:], *versions[len(settled) :], round_]


class Member(BaseModel):
    node: int | None = None  # that a real site's name is pinned to
    task: int = 0
    since: int = 0
    versions: list[int] = Field(default_factory=list)
    failures: int = 0  # in a row
    benched_until: int = 0


class Ledger(BaseModel):
    run: str
    round: int = 0  # the last one committed
    agreement: Agreement | None = None
    notes: list[str] = Field(default_factory=list)
    members: dict[str, Member] = Field(default_factory=dict)
    selector: dict[str, Any] = Field(default_factory=dict)
    memory: dict[str, list[int]] = Field(default_factory=dict)


class RoundMemory:
    """The method's memory for one attempt at a round. Nothing is stored before `keep`."""

    def __init__(self, shelf: Shelf, versions: dict[str, list[int]]) -> None:
        self._shelf, self._versions = shelf, versions
        self._staged: dict[str, State] = {}

    def get(self, key: str) -> State:
        if key in self._staged:
            return self._staged[key]
        return self._shelf.read(key, self._versions[key][-1]) if key in self._versions else State()

    def put(self, key: str, state: State) -> None:
        self._staged[key] = state

    def keep(self, round_: int) -> None:
        for key, state in self._staged.items():
            versions = self._versions.get(key, [])
            self._shelf.write(key, round_, state, versions)
            self._versions[key] = with_version(versions, round_)


@dataclass
class RoundRecord:
    """What happened in one round."""

    round: int
    task: int | None = None
    picks: list[Pick] = field(default_factory=list)
    trained: list[str] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    failures: list[dict[str, str]] = field(default_factory=list)
    attempts: int = 0
    daf: float | None = None
    dff: float | None = None
    accuracy: float | None = None
    bytes_up: int = 0
    bytes_down: int = 0
    seconds: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(("total", "train", "aggregate", "evaluate"), 0.0)
    )
    rows: list[Row] = field(default_factory=list)

    def fail(self, client: str, stage: str, cause: str) -> None:
        # A peer's text goes to terminals and files.
        cause = "".join(c if c.isprintable() else " " for c in cause[:500])
        self.failures.append({"client": client, "stage": stage, "cause": cause})

    def as_json(self) -> dict[str, Any]:
        record = {key: value for key, value in vars(self).items() if key != "rows"}
        return record | {
            "picks": [pick._asdict() for pick in self.picks],
            "skipped": not self.trained,
            "failures": sorted(self.failures, key=lambda failure: failure["client"]),
            "seconds": {stage: round(seconds, 4) for stage, seconds in self.seconds.items()},
        }
