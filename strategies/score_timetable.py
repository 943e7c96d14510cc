"""The timetable says which of a period's noisy scores the server asks for in a round.

A period is scored when it begins, twice within that task and at its end. The same happens in the
next task. After that it is scored only when its age has doubled, and under a run's last model.
The timetable reads no score, and `continual.privacy.score_shares` has each release's share.
"""

import math
from dataclasses import dataclass

from continual.privacy.score_shares import AT_AGE, BINS, FINAL, FINAL_BINS, INTERIM, SHARES, HeldOut
from faircfl.config.schema import Config
from strategies.federation_state import FederationState, Member
from strategies.round import Round
from strategies.scored_period import ScoredPeriod

INTERIM_PER_TASK = 3

Due = dict[int, list[str]]  # the purposes that are due, by the period's number


def revision_of(member: Member, task: int) -> int:
    """Return the number of the present version of a client's period. Each has its own budget."""
    return next((each.number for each in member.revisions if each.task == task), 0)


@dataclass(frozen=True)
class Timetable:
    """This is the timetable of one round.

    Attributes:
        config: the run's configuration.
        federation: the server's state.
        round_: the round, which has been paced.
        waits_for_all: whether a period ends only when every client has had its one turn.
    """

    config: Config
    federation: FederationState
    round_: Round
    waits_for_all: bool

    def scorings(self, member: Member, split: HeldOut) -> Due:
        """Return the scorings of a client's periods that are due."""
        due = {}
        for task, period in self._periods(member, split).items():
            received = _received(member, task, period)
            purposes = self._planned(member, task, period, received) if self._has_learnt else []
            purposes = [each for each in purposes if each in SHARES[split] and each not in received]
            # The log needs counts of a new or corrected period at once.
            if not purposes and not {*INTERIM, *AT_AGE, *FINAL} & set(received):
                purposes = [INTERIM[0]]
            due[task] = purposes
        return {task: purposes for task, purposes in due.items() if purposes}

    def bins(self, member: Member, split: HeldOut) -> Due:
        """Return the counts by confidence that are due, which are of numbered models only."""
        if not (self._has_learnt and (self.round_.closes_period or self.round_.ends_run)):
            return {}
        purposes = [BINS, FINAL_BINS] if self.round_.ends_run else [BINS]
        due = {
            task: [each for each in purposes if each not in _received(member, task, period)]
            for task, period in self._periods(member, split).items()
        }
        return {task: purposes for task, purposes in due.items() if purposes}

    @property
    def _has_learnt(self) -> bool:
        return bool(self.federation.agreement and self.federation.agreement.known)

    def _periods(self, member: Member, split: HeldOut) -> dict[int, ScoredPeriod]:
        """Return the current period and the earlier ones in the log, unless they were deleted."""
        known = member.scores.get(split, {})
        periods = {task: period for task, period in known.items() if period.scoring}
        new = ScoredPeriod(earlier_models=len(self.federation.models))
        periods[member.task] = known.get(member.task, new)
        return {task: periods[task] for task in sorted(periods) if task not in member.gone}

    def _planned(
        self, member: Member, task: int, period: ScoredPeriod, received: list[str]
    ) -> list[str]:
        """Return the scorings that this round has for a period. Several are averaged into one."""
        tasks_since = member.task - task
        interim = INTERIM[INTERIM_PER_TASK * tasks_since :][:INTERIM_PER_TASK]
        if not self._ends_task(member):
            rounds_before = self.round_.record.round - member.since
            mark = math.floor(INTERIM_PER_TASK * rounds_before / self._rounds_per_task)
            return list(interim[mark : mark + 1])
        # The model moves on even while this client gets no new period.
        age = max(tasks_since, len(self.federation.models) - period.earlier_models)
        at_age = dict.fromkeys([AT_AGE[0], *AT_AGE[age.bit_length() :][:1]])
        final = [each for each in FINAL if each not in received and self.round_.ends_run]
        return [*interim, *at_age, *final[:1]]

    def _ends_task(self, member: Member) -> bool:
        number = self.round_.record.round
        if self.round_.closes_period or self.round_.ends_run:
            return True
        if member.last_tick is not None:
            return self.federation.tick(number) >= member.last_tick
        return not self.waits_for_all and number - member.since + 1 >= self._rounds_per_task

    @property
    def _rounds_per_task(self) -> int:
        return self.config.scenario.rounds_per_task


def _received(member: Member, task: int, period: ScoredPeriod) -> list[str]:
    return period.received if period.revision == revision_of(member, task) else []
