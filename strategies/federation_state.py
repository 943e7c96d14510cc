"""This module holds what the server remembers between rounds, besides the model and the logs."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

from pydantic import BaseModel, Field

from client_app.protocol import Agreement, Evaluation, Owner
from continual.calibration import Calibration
from continual.data.names import listed
from continual.data.tables.hashed.categories import CategoryCounts
from continual.methods.base import Contribution, Update
from continual.privacy.small_cells import HeldBack
from continual.runtime.memory import with_version
from faircfl.core.notes import Note, harm_warning, warning
from strategies.screening import summed

_CONSEQUENCES: dict[HeldBack, str] = {
    "classes": "Classes with few training samples in a task are neither trained on nor scored",
    "scores": "Classes with few test or validation samples in a task are in no score of those",
    "groups": "Small groups are counted as unknown, and so are in no gap",
}


class LastEvaluation(BaseModel):
    """This is what a client's latest `Evaluation` held besides the rows of the log."""

    own: dict[str, int]
    bins: tuple[dict[int, int], dict[int, int]] | None
    correct: tuple[int, int] = (0, 0)  # the correct answers and the samples, over all classes

    @classmethod
    def of(cls, answer: Evaluation) -> Self:
        return cls(own=answer.own, bins=answer.bins, correct=summed(answer.counts.values()))


class Withdrawal(BaseModel):
    """A withdrawal marks when a client's part was taken out of the model."""

    round: int  # the last one that counted the client
    model: int  # the number of the first model without it


class Member(BaseModel):
    """A member is all that the server knows of one client."""

    node: int | None = None  # that a real site's name is pinned to
    split_key: str | None = None  # the fingerprint of the key that a real site splits tables by
    task: int = 0  # the number of its current task, or 0 before its first
    since: int = 0  # the round in which it began that task
    period: str | None = None  # the name of its task, if the data gives one
    versions: list[int] = Field(default_factory=list)  # the last rounds whose state was accepted
    failures: int = 0  # in a row
    benched_until: int = 0  # after a failure, the last round that it sits out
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
        """These are the versions of its state that the client must not delete."""
        return sorted({*self.published, *self.versions})


class FederationState(BaseModel):
    """This state is stored in every checkpoint, so its fields are part of the stored format."""

    run: str  # the run's id
    round: int = 0  # the last one committed
    agreement: Agreement | None = None
    notes: list[Note] = Field(default_factory=list)  # how a simulation's data was read
    events: list[Note] = Field(default_factory=list)  # what else a reader should know
    members: dict[str, Member] = Field(default_factory=dict)
    selector: dict[str, Any] = Field(default_factory=dict)  # the selector's own state
    memory: dict[str, list[int]] = Field(default_factory=dict)  # each key's versions on disk
    periods: list[str] = Field(default_factory=list)  # that some client has trained on
    calibrations: dict[Owner, Calibration] = Field(default_factory=dict)  # until the model changes
    contributions: dict[str, Contribution] = Field(default_factory=dict)  # if the method can tell
    categories: CategoryCounts = Field(default_factory=dict)  # known only in a simulation
    # In a run of format 1 or 2, how many of each client's tasks were split by shuffling.
    shuffled_tasks: int | None = None
    open_ended: bool = False  # see `strategies.schedule`
    models: list[int] = Field(default_factory=list)  # the round of each numbered model, from 1
    unpublished: bool = False  # the model has changed since a round last left a numbered one

    @property
    def active(self) -> dict[str, Member]:
        """These are the members that have not been withdrawn."""
        return {name: member for name, member in self.members.items() if not member.withdrawal}

    @property
    def withdrawn(self) -> list[str]:
        return [name for name, member in self.members.items() if member.withdrawal]

    @property
    def flagged(self) -> list[str]:
        """These clients clearly harm the others, so the method gives them less weight."""
        return [name for name, each in self.contributions.items() if each.harm]

    @property
    def losses(self) -> dict[str, float]:
        """This is each client's loss when it last trained, under a method that has one."""
        return {name: each.loss for name, each in self.members.items() if each.loss is not None}

    @property
    def period_models(self) -> list[int]:
        """These are the rounds of the numbered models that no withdrawal made."""
        made = {member.withdrawal.model for member in self.members.values() if member.withdrawal}
        return [round_ for number, round_ in enumerate(self.models, 1) if number not in made]

    @property
    def deciding_calibrations(self) -> dict[Owner, Calibration]:
        """These are the calibrations that can change an answer, which the clients must apply."""
        return {owner: each for owner, each in self.calibrations.items() if each.offsets}

    @property
    def has_real_sites(self) -> bool:
        return any(member.node is not None for member in self.members.values())

    @property
    def all_notes(self) -> list[Note]:
        return [*self.notes, *self.events, *self._held_back(), *self._harms()]

    def _harms(self) -> Iterator[Note]:
        for name, (_, weight, harm) in self.contributions.items():
            if harm:
                yield warning(harm_warning(name, harm, weight))

    def note(self, note: Note) -> None:
        """Add a note on something that happened, unless it is there already."""
        if note not in self.events:
            self.events.append(note)

    def record_training(self, updates: Iterable[Update], round_: int) -> None:
        """Note that the server has accepted these updates in this round."""
        assert self.agreement is not None
        for update in updates:
            member = self.members[update.client]
            member.versions, member.loss = with_version(member.versions, round_), update.loss
            member.learnt, member.untrained = sorted({*member.learnt, member.task}), False
            self.agreement.known = sorted({*self.agreement.known, *update.classes})
            if member.period:
                self.periods = sorted({*self.periods, member.period})
        self.unpublished, self.calibrations = True, {}

    def withdraw(self, client: str) -> None:
        """Mark a client as withdrawn. The next numbered model must be the first without it."""
        member = self.members[client]
        member.withdrawal = Withdrawal(round=self.round, model=len(self.models) + 1)
        member.last, member.drift = None, []
        self.note(
            warning(
                f"{client} was withdrawn after round {self.round}. Its own scores, and all "
                "scores up to that round, are of models that held its part."
            )
        )

    def number_model(self, round_: int, personal: bool) -> int:
        """Give the present model the next number. `personal` keeps the clients' states for it."""
        self.models.append(round_)
        if personal:
            for member in self.active.values():
                member.published = sorted({*member.published, *member.versions[-1:]})
        return len(self.models)

    def _held_back(self) -> Iterator[Note]:
        for kind, consequence in _CONSEQUENCES.items():
            holders = [
                f"{name} (under {member.min_count})"
                for name, member in sorted(self.members.items())
                if kind in member.held_back
            ]
            if holders:
                yield warning(f"Small cells were held back. {consequence}, at {listed(holders)}.")


def changed_data_warning(tasks: str) -> Note:
    """Return the warning that these tasks were changed after the run had used them."""
    return warning(
        f"Data changed after the run had used it: {tasks} (faults.accept_changed_data). The model "
        "may hold the old samples, and scores from before and after are not comparable."
    )
