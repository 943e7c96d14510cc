"""This module holds what the server remembers between rounds, besides the model and the logs."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import Any, Self

from pydantic import BaseModel, Field

from client_app.protocol.fields import MAX_NAMES, Owner
from client_app.protocol.replies import Evaluation, Presence, Revision
from client_app.protocol.requests import Agreement, Receipt
from continual.calibration import Calibration
from continual.data.names import listed
from continual.data.tables.hashed.categories import CategoryCounts
from continual.methods.base import Contribution, Update
from continual.privacy.budget import rho_of
from continual.privacy.score_shares import HeldOut
from continual.privacy.small_cells import HeldBack
from continual.privacy.spending import Spending, add_up
from continual.runtime.memory import with_version
from faircfl.config.schema import Scenario
from faircfl.core.notes import Note, harm_warning, warning
from strategies.charged_period import ChargedPeriod
from strategies.scored_period import ScoredPeriod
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
    def of(cls, answer: Evaluation, before: Self | None) -> Self:
        """Return what is kept of an answer. For deleted periods, the counts `before` it stay."""
        own = before.own | answer.own if before and answer.gone else answer.own
        return cls(own=own, bins=answer.bins, correct=summed(answer.counts.values()))


class Withdrawal(BaseModel):
    """A withdrawal marks when a client ceased to take part, and what became of its part."""

    round: int  # the last one that counted the client
    model: int | None  # the number of the model that was made without it, if one was
    why_part_stays: str | None = None  # in the model, after the site has left
    receipt: Receipt | None = Field(default=None, exclude=True)  # each session words it anew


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
    scores: dict[HeldOut, dict[int, ScoredPeriod]] = Field(default_factory=dict)  # noisy, by task
    charged: dict[int, ChargedPeriod] = Field(default_factory=dict)  # under privacy, by task
    loss: float | None = None  # when it last trained
    learnt: list[int] = Field(default_factory=list)  # the tasks that it trained on
    classes: dict[int, list[int]] = Field(default_factory=dict)  # of each period that it trained on
    untrained: bool = False  # it has yet to train on its task, and the schedule will see to that
    last_tick: int | None = None  # of its task, where a simulation's clock will end that
    revisions: list[Revision] = Field(default_factory=list)  # its periods that have ever changed
    # For each of those, by task, the number of the revision that it last trained on.
    learnt_revisions: dict[int, int] = Field(default_factory=dict)
    gone: dict[int, str] = Field(default_factory=dict)  # its periods whose data was deleted
    passed_over: list[str] = Field(default_factory=list)  # periods whose budget was used up
    waiting: int = 0  # later tasks whose data has arrived
    published: list[int] = Field(default_factory=list)  # versions that numbered models need
    drift: list[str] = Field(default_factory=list)  # warnings about its current task
    min_count: int = 1
    held_back: list[HeldBack] = Field(default_factory=list)
    withdrawal: Withdrawal | None = None
    has_left: bool = False  # the site itself has asked for its withdrawal

    @property
    def kept_versions(self) -> list[int]:
        """These are the versions of its state that the client must not delete."""
        return sorted({*self.published, *self.versions})

    @property
    def corrections(self) -> list[Revision]:
        """These are the periods that it must train on again, in place of what it has sent."""
        return self.outdated(self.revisions)

    @property
    def must_learn(self) -> bool:
        """This is true if it holds data that would be lost without a turn."""
        return self.untrained or bool(self.corrections)

    @property
    def can_train(self) -> bool:
        """This is false if its task's data has been deleted, and it has nothing to correct."""
        return self.task not in self.gone or bool(self.corrections)

    def outdated(self, revisions: Iterable[Revision]) -> list[Revision]:
        """Return those of these periods whose data is no longer what it trained on."""
        learnt = (each for each in revisions if each.task in self.learnt)
        return [each for each in learnt if each.number != self.learnt_revisions.get(each.task, 0)]

    def record_charges(self, presence: Presence, epsilon: float) -> None:
        """Note the periods and corrections whose noisy counts came with a roll call."""
        self.record_scores()  # a correction is about to start their list afresh
        versions = {each.task: (each.period, each.number) for each in presence.revisions}
        changed = set(versions)
        if presence.task not in presence.gone:
            versions.setdefault(presence.task, (presence.period or f"task {presence.task}", 0))
        for task, (name, number) in versions.items():
            period = self.charged.setdefault(task, ChargedPeriod(name=name))
            period.charge(number, rho_of(epsilon))
            period.has_changed |= task in changed

    def record_passed_over(self, presence: Presence) -> None:
        """Note the periods that it has passed over, and forget one that it has begun after all."""
        periods = dict.fromkeys([*self.passed_over, *presence.passed_over])
        self.passed_over = [each for each in periods if each != presence.period][-MAX_NAMES:]

    def record_scores(self) -> None:
        """Add the noisy scores that have arrived to `charged`, which outlasts them."""
        for split, periods in self.scores.items():
            for task in periods.keys() & self.charged.keys():
                self.charged[task].receive(periods[task].revision, split, periods[task].received)

    def record_sums(self, task: int) -> None:
        """Note that it has trained on a task, which under privacy took that task's noisy sums."""
        if task in self.charged:
            revision = next((each.number for each in self.revisions if each.task == task), 0)
            self.charged[task].receive(revision, "train", ["sums"])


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
    skipped_ticks: int = 0  # by which the scenario's clock is ahead of the rounds, or behind
    learnt_through: int = 0  # the last round after which no client had anything left to send
    models: list[int] = Field(default_factory=list)  # the round of each numbered model, from 1
    unpublished: bool = False  # the model has changed since a round last left a numbered one
    has_exact_replies: bool = False  # some client has answered without noise
    person: str | None = None  # the column whose rows count as one under privacy
    rows_may_recur: bool = False  # under privacy, some client has let its periods repeat rows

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
    def awaits_scoring(self) -> bool:
        """This is true if a withdrawal made the newest model, which so has no calibration."""
        withdrawals = (member.withdrawal for member in self.members.values())
        return any(each.model == len(self.models) for each in withdrawals if each)

    @property
    def deciding_calibrations(self) -> dict[Owner, Calibration]:
        """These are the calibrations that can change an answer, which the clients must apply."""
        return {owner: each for owner, each in self.calibrations.items() if each.offsets}

    @property
    def has_real_sites(self) -> bool:
        return any(member.node is not None for member in self.members.values())

    @property
    def spending(self) -> Spending | None:
        """This is what all clients, withdrawn ones too, have spent; None unless all was noisy."""
        charges = {
            name: [charge for period in member.charged.values() for charge in period.charges()]
            for name, member in self.members.items()
            if member.charged
        }
        if self.has_exact_replies or not charges:
            return None
        return add_up(charges, self.person, self.rows_may_recur)

    @property
    def all_notes(self) -> list[Note]:
        on_data = [*self._held_back(), *self._deleted(), *self._passed_over()]
        return [*self.notes, *self.events, *on_data, *self._harms()]

    def tick(self, round_: int) -> int:
        """Return the number that this round, or the next, has on the scenario's clock."""
        return round_ + self.skipped_ticks

    def is_past(self, scenario: Scenario) -> bool:
        """Return whether all the scenario's planned rounds have been played."""
        return self.tick(self.round) >= scenario.total_rounds

    def planned_rounds(self, scenario: Scenario) -> int | None:
        """Return how many rounds the run will have, as things stand. None is open-ended."""
        return None if self.open_ended else scenario.total_rounds - self.skipped_ticks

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
            member.learnt = sorted({*member.learnt, update.task})
            member.record_sums(update.task)
            if update.task == member.task:
                member.untrained = False
            self.agreement.known = sorted({*self.agreement.known, *update.classes})
            if member.period:
                self._record_period(update, round_)
        self.unpublished, self.calibrations = True, {}

    def _record_period(self, update: Update, round_: int) -> None:
        member = self.members[update.client]
        assert self.agreement is not None and member.period
        member.classes[update.task] = list(update.classes)
        for revision in member.revisions:
            if revision.task == update.task:
                member.learnt_revisions[update.task] = revision.number
                member.samples[update.task] = revision.samples
                if update.corrects:
                    text = f"In round {round_}, {revision.period} of {update.client} was corrected."
                    self.note(Note(text))
        if update.task == member.task:
            self.periods = sorted({*self.periods, member.period})
        # A class that only the wrong data had must no longer be answered.
        members = self.active.values()
        if update.corrects and all(each.classes.keys() == {*each.learnt} for each in members):
            classes = (own for each in members for own in each.classes.values())
            self.agreement.known = sorted(set().union(*classes))

    def withdraw(self, client: str) -> None:
        """Mark a client as withdrawn. The next numbered model must be the first without it."""
        member = self.members[client]
        member.withdrawal = Withdrawal(round=self.round, model=len(self.models) + 1)
        member.last, member.drift, member.scores = None, [], {}
        self.note(
            warning(
                f"{client} was withdrawn after round {self.round}. Its own scores, and all "
                "scores up to that round, are of models that held its part."
            )
        )

    def dismiss(self, site: str, why_part_stays: str | None) -> None:
        """Mark a site as withdrawn although no new model is made. Say why if it is in the model."""
        member = self.members[site]
        member.withdrawal = Withdrawal(round=self.round, model=None, why_part_stays=why_part_stays)
        member.last, member.drift = None, []
        text = f"{site} left after round {self.round}."
        if why_part_stays:
            text += f" Its part stays in the model, because {why_part_stays}."
        self.note(warning(text))

    def number_model(self, round_: int, personal: bool) -> int:
        """Give the present model the next number. `personal` keeps the clients' states for it."""
        self.models.append(round_)
        if personal:
            for member in self.active.values():
                member.published = sorted({*member.published, *member.versions[-1:]})
        return len(self.models)

    def free_states(self, models: Iterable[int]) -> None:
        """Let the clients delete the states that neither these models nor the newest one need."""
        numbers = {*models, len(self.models)}
        rounds = [round_ for number, round_ in enumerate(self.models, 1) if number in numbers]
        for member in self.members.values():
            places = {bisect_right(member.published, round_) for round_ in rounds}
            member.published = [member.published[place - 1] for place in sorted(places) if place]

    def _deleted(self) -> Iterator[Note]:
        members = sorted(self.active.items())
        if gone := [
            f"{period} of {name}" for name, each in members for period in each.gone.values()
        ]:
            yield Note(
                f"The data of some periods has been deleted: {listed(gone, 5)}. The model keeps "
                "what it learnt from them, and their scores stay as they last were."
            )

    def _passed_over(self) -> Iterator[Note]:
        for name, member in sorted(self.active.items()):
            if member.passed_over:
                yield warning(
                    f"{name} has passed over {listed(member.passed_over, 5)}, whose privacy budget "
                    "is used up. Those rows are neither learnt nor scored."
                )

    def _harms(self) -> Iterator[Note]:
        for name, (_, weight, harm) in self.contributions.items():
            if harm:
                yield warning(harm_warning(name, harm, weight))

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
