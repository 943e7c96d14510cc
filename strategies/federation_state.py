"""What the server remembers between rounds, besides the method's state and the log."""

from typing import Any

from pydantic import BaseModel, Field

from client_app.messages import Agreement, Owner
from continual.calibration import Calibration
from continual.data.categories import CategoryCounts
from continual.memory import with_version


class LastEvaluation(BaseModel):
    """What a client's latest evaluation held besides the rows of the log; see `Evaluation`."""

    own: dict[str, int]
    bins: tuple[dict[int, int], dict[int, int]] | None


class Member(BaseModel):
    node: int | None = None  # that a real site's name is pinned to
    task: int = 0
    since: int = 0
    period: str | None = None  # the name of its task, if the data gives one
    versions: list[int] = Field(default_factory=list)
    failures: int = 0  # in a row
    benched_until: int = 0
    samples: dict[int, int] = Field(default_factory=dict)  # for training, in each task so far
    last: LastEvaluation | None = None
    loss: float | None = None  # when it last trained

    def trained(self, round_: int, loss: float | None) -> None:
        self.versions, self.loss = with_version(self.versions, round_), loss


class FederationState(BaseModel):
    run: str
    round: int = 0  # the last one committed
    agreement: Agreement | None = None
    notes: list[str] = Field(default_factory=list)
    members: dict[str, Member] = Field(default_factory=dict)
    selector: dict[str, Any] = Field(default_factory=dict)
    memory: dict[str, list[int]] = Field(default_factory=dict)
    periods: list[str] = Field(default_factory=list)  # that some client has trained on
    calibrations: dict[Owner, Calibration] = Field(default_factory=dict)  # from the last round
    categories: CategoryCounts = Field(default_factory=dict)  # known only in a simulation

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
