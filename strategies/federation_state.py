"""What the server remembers between rounds, besides the method's state and the log."""

from collections.abc import Iterator
from typing import Any, Self

from pydantic import BaseModel, Field

from client_app.messages import Agreement, Evaluation, Owner
from continual.calibration import Calibration
from continual.data.categories import CategoryCounts
from continual.data.names import listed
from continual.data.small_cells import HeldBack
from continual.data.types import WARNING
from continual.memory import with_version

_CONSEQUENCES: dict[HeldBack, str] = {
    "classes": "Classes with few training samples in a task are neither trained on nor scored",
    "scores": "Classes with few test or validation samples in a task are in no score of those",
    "groups": "Small groups are counted as unknown, and so are in no gap",
}


class LastEvaluation(BaseModel):
    """What a client's latest evaluation held besides the rows of the log; see `Evaluation`."""

    own: dict[str, int]
    bins: tuple[dict[int, int], dict[int, int]] | None
    correct: tuple[int, int] = (0, 0)  # and the samples, over all classes

    @classmethod
    def of(cls, answer: Evaluation) -> Self:
        right, total = map(sum, zip(*answer.counts.values(), strict=True))
        return cls(own=answer.own, bins=answer.bins, correct=(right, total))


class Withdrawal(BaseModel):
    round: int  # the last one that counted the client
    model: int  # the number of the first model without it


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
    learnt: list[int] = Field(default_factory=list)  # the tasks that it trained on
    untrained: bool = False  # its task began in an open-ended round, and it has yet to train on it
    waiting: int = 0  # later tasks whose data has arrived
    published: list[int] = Field(default_factory=list)  # versions that numbered models need
    drift: list[str] = Field(default_factory=list)  # warnings about its current task
    min_count: int = 1
    held_back: list[HeldBack] = Field(default_factory=list)
    withdrawal: Withdrawal | None = None

    @property
    def kept_versions(self) -> list[int]:
        return sorted({*self.published, *self.versions})

    def trained(self, round_: int, loss: float | None) -> None:
        self.versions, self.loss = with_version(self.versions, round_), loss
        self.learnt, self.untrained = sorted({*self.learnt, self.task}), False


class FederationState(BaseModel):
    run: str
    round: int = 0  # the last one committed
    agreement: Agreement | None = None
    notes: list[str] = Field(default_factory=list)  # how a simulation's data was read
    events: list[str] = Field(default_factory=list)  # what else a reader should know
    members: dict[str, Member] = Field(default_factory=dict)
    selector: dict[str, Any] = Field(default_factory=dict)
    memory: dict[str, list[int]] = Field(default_factory=dict)
    periods: list[str] = Field(default_factory=list)  # that some client has trained on
    calibrations: dict[Owner, Calibration] = Field(default_factory=dict)  # from the last round
    categories: CategoryCounts = Field(default_factory=dict)  # known only in a simulation
    open_ended: bool = False  # see `strategies.schedule`
    models: list[int] = Field(default_factory=list)  # the round of each numbered model, from 1
    unpublished: bool = False  # the model has changed since a round last left a numbered one

    @property
    def active(self) -> dict[str, Member]:
        return {name: member for name, member in self.members.items() if not member.withdrawal}

    @property
    def gone(self) -> list[str]:
        return [name for name, member in self.members.items() if member.withdrawal]

    @property
    def period_models(self) -> list[int]:
        """The rounds of the models that no withdrawal made."""
        made = {member.withdrawal.model for member in self.members.values() if member.withdrawal}
        return [round_ for number, round_ in enumerate(self.models, 1) if number not in made]

    @property
    def has_real_sites(self) -> bool:
        return any(member.node is not None for member in self.members.values())

    @property
    def all_notes(self) -> list[str]:
        return [*self.notes, *self.events, *self._held_back()]

    def note(self, text: str) -> None:
        if text not in self.events:
            self.events.append(text)

    def withdraw(self, client: str) -> None:
        """The next numbered model must be the first without it."""
        member = self.members[client]
        member.withdrawal = Withdrawal(round=self.round, model=len(self.models) + 1)
        member.last, member.drift = None, []
        self.note(
            f"{WARNING}{client} was withdrawn after round {self.round}. Its own scores, and all "
            "scores up to that round, are of models that held its part."
        )

    def number_model(self, round_: int, personal: bool) -> int:
        """Give the present model the next number. `personal` keeps the clients' states for it."""
        self.models.append(round_)
        for member in self.active.values() if personal else ():
            member.published = sorted({*member.published, *member.versions[-1:]})
        return len(self.models)

    def _held_back(self) -> Iterator[str]:
        for kind, consequence in _CONSEQUENCES.items():
            holders = [
                f"{name} (under {member.min_count})"
                for name, member in sorted(self.members.items())
                if kind in member.held_back
            ]
            if holders:
                yield f"{WARNING}Small cells were held back. {consequence}, at {listed(holders)}."
