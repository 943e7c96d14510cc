"""What the server remembers between rounds, besides the method's state and the log."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, Field

from client_app.messages import Agreement
from continual.memory import ROLLBACK_ROUNDS as ROLLBACK_ROUNDS
from continual.memory import RoundMemory as RoundMemory
from continual.memory import with_version as with_version
from fairness import GroupRow, Row
from fairness.wording import printable
from strategies.selectors.base import Pick


class LastEvaluation(BaseModel):
    """What a client's latest evaluation held besides the rows of the log; see `Evaluation`."""

    own: dict[str, int]
    bins: tuple[dict[int, int], dict[int, int]] | None


class Member(BaseModel):
    node: int | None = None  # that a real site's name is pinned to
    task: int = 0
    since: int = 0
    versions: list[int] = Field(default_factory=list)
    failures: int = 0  # in a row
    benched_until: int = 0
    samples: dict[int, int] = Field(default_factory=dict)  # for training, in each task so far
    last: LastEvaluation | None = None


class Ledger(BaseModel):
    run: str
    round: int = 0  # the last one committed
    agreement: Agreement | None = None
    notes: list[str] = Field(default_factory=list)
    members: dict[str, Member] = Field(default_factory=dict)
    selector: dict[str, Any] = Field(default_factory=dict)
    memory: dict[str, list[int]] = Field(default_factory=dict)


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
    rows: list[Row | GroupRow] = field(default_factory=list)
    steering_rows: list[Row | GroupRow] = field(default_factory=list)
    metrics: dict[str, float | None] = field(default_factory=dict)  # the user's

    def fail(self, client: str, stage: str, cause: str) -> None:
        # A peer's text goes to terminals and files.
        cause = printable(cause[:500])
        self.failures.append({"client": client, "stage": stage, "cause": cause})

    def as_json(self) -> dict[str, Any]:
        record = {key: value for key, value in vars(self).items() if not key.endswith("rows")}
        return record | {
            "picks": [pick._asdict() for pick in self.picks],
            "skipped": not self.trained,
            "failures": sorted(self.failures, key=lambda failure: failure["client"]),
            "seconds": {stage: round(seconds, 4) for stage, seconds in self.seconds.items()},
        }
