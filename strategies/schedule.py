"""The schedule says whether another round is due, who may train in it, and what it ends.

A run first plays its planned rounds. Its later rounds, and all those of a real service, are
open-ended: one is played only while some client has a task to learn.
"""

from collections.abc import Iterable

from faircfl.config.schema import Config
from strategies.federation_state import FederationState, Member
from strategies.round import Round
from strategies.selectors.base import Candidate


class Schedule:
    """A schedule has no state of its own. It reads and changes that of the federation."""

    def __init__(self, config: Config, federation: FederationState) -> None:
        self._config, self._federation = config, federation

    @property
    def follows_plan(self) -> bool:
        """This is true while the next round is one of the planned ones."""
        federation = self._federation
        return not federation.open_ended and federation.round < self._config.scenario.total_rounds

    def may_advance(self, member: Member, round_: int) -> bool | None:
        """Return whether a client may begin its next task, or None if the scenario decides."""
        if self.follows_plan:
            return None
        return self._federation.open_ended and not self._is_learning(member, round_)

    def has_work(self, round_: Round) -> bool:
        """Return whether an open-ended round has enough clients, and something to learn."""
        members = list(self._present_and_not_stuck(round_))
        return (
            self._federation.open_ended
            and len(round_.present) >= self._config.faults.min_replies
            and any(m.waiting or self._is_learning(m, round_.record.round) for m in members)
        )

    def candidates(self, round_: Round) -> list[Candidate]:
        """Return the clients that the selector may pick from.

        Benched clients are left out, unless the round would fail without them. If some clients'
        tasks have had their rounds without being learnt, only those clients are offered, with
        as many others as a round needs.
        """
        members, number = self._federation.members, round_.record.round
        present, fewest = list(round_.present.values()), self._config.faults.min_replies
        available = [each for each in present if members[each.name].benched_until < number]
        if len(available) < fewest:
            available = present
        overdue = [each for each in present if self._is_overdue(members[each.name], number)]
        if not overdue:
            return available
        others = [each for each in available if each not in overdue]
        return sorted(overdue + others[: max(fewest - len(overdue), 0)])

    def bench(self, clients: Iterable[str], round_: int) -> None:
        """Let clients that failed sit out some rounds. Each failure in a row doubles those."""
        for client in clients:
            member = self._federation.members[client]
            member.benched_until = round_ + min(2**member.failures, self._config.faults.max_backoff)
            member.failures += 1

    def closes_period(self, round_: Round) -> bool:
        """Return whether this round, which has trained already, is the last one of a period."""
        federation, number = self._federation, round_.record.round
        members = list(self._present_and_not_stuck(round_))
        if self.follows_plan:
            if number == self._config.scenario.total_rounds:
                return True
            latest = max(federation.period_models, default=0)
            if not any(member.period and member.since > latest for member in members):
                return False
        is_busy = any(self._is_learning(member, number + 1) for member in members)
        return federation.unpublished and not (round_.trains and is_busy)

    def retry_stuck_clients(self) -> None:
        """Give new attempts to the clients that failed too often to learn their task."""
        for member in self._federation.members.values():
            if self._is_stuck(member):
                member.failures = member.benched_until = 0

    def _present_and_not_stuck(self, round_: Round) -> Iterable[Member]:
        present = (self._federation.members[client] for client in round_.present)
        return (member for member in present if not self._is_stuck(member))

    def _is_learning(self, member: Member, round_: int) -> bool:
        return member.untrained or self._has_rounds_left(member, round_)

    def _is_overdue(self, member: Member, round_: int) -> bool:
        is_excused = self._has_rounds_left(member, round_) or self._is_stuck(member)
        return member.untrained and not is_excused

    def _has_rounds_left(self, member: Member, round_: int) -> bool:
        return member.task > 0 and round_ - member.since < self._config.scenario.rounds_per_task

    def _is_stuck(self, member: Member) -> bool:
        """A client that always fails keeps its task, but must not use up rounds for ever."""
        return member.untrained and member.failures > self._config.faults.retries
