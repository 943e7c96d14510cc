"""Whether another round is due, and whether it closes a period.

A run first plays its planned rounds. Its later rounds, and all those of a real service, are
open-ended: one is played only while some client has a task to learn.
"""

from collections.abc import Iterable

from faircfl.config.schema import Config
from strategies.federation_state import FederationState, Member
from strategies.round import Round
from strategies.selectors.base import Candidate


class Schedule:
    def __init__(self, config: Config, federation: FederationState) -> None:
        self._config, self._federation = config, federation

    @property
    def follows_plan(self) -> bool:
        federation = self._federation
        return not federation.open_ended and federation.round < self._config.scenario.total_rounds

    def may_advance(self, member: Member, round_: int) -> bool | None:
        """See `ClientRequest.advance`."""
        if self.follows_plan:
            return None
        is_done = not (member.untrained or self._is_young(member, round_))
        return self._federation.open_ended and is_done

    def has_work(self, round_: Round) -> bool:
        members = list(self._able(round_))
        return (
            self._federation.open_ended
            and len(round_.present) >= self._config.faults.min_replies
            and any(m.waiting or self._is_learning(m, round_.record.round) for m in members)
        )

    def overdue(self, round_: Round, others: list[Candidate]) -> list[Candidate]:
        """Those whose task has had its rounds without them, and enough `others` for a round."""
        members, number = self._federation.members, round_.record.round
        late = [
            candidate
            for candidate in round_.present.values()
            if (member := members[candidate.name]).untrained
            and not (self._is_young(member, number) or self._is_stuck(member))
        ]
        spare = [candidate for candidate in others if candidate not in late]
        lacking = max(self._config.faults.min_replies - len(late), 0)
        return sorted(late + spare[:lacking]) if late else []

    def closes_period(self, round_: Round) -> bool:
        """Asked after training. Such a round calibrates the model, and leaves a numbered one."""
        federation, number = self._federation, round_.record.round
        members = list(self._able(round_))
        if self.follows_plan:
            if number == self._config.scenario.total_rounds:
                return True
            latest = max(federation.period_models, default=0)
            if not any(member.period and member.since > latest for member in members):
                return False
        is_busy = any(self._is_learning(member, number + 1) for member in members)
        return federation.unpublished and not (round_.trains and is_busy)

    def forgive(self) -> None:
        """A client that could not learn its task gets new attempts."""
        for member in self._federation.members.values():
            if self._is_stuck(member):
                member.failures = member.benched_until = 0

    def _able(self, round_: Round) -> Iterable[Member]:
        present = map(self._federation.members.__getitem__, round_.present)
        return (member for member in present if not self._is_stuck(member))

    def _is_learning(self, member: Member, round_: int) -> bool:
        return member.untrained or self._is_young(member, round_)

    def _is_young(self, member: Member, round_: int) -> bool:
        return member.task > 0 and round_ - member.since < self._config.scenario.rounds_per_task

    def _is_stuck(self, member: Member) -> bool:
        """It keeps its task, but a client that always fails must not spend rounds for ever."""
        return member.untrained and member.failures > self._config.faults.retries
