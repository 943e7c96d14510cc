"""The schedule says whether another round is due, who may train in it, and what it ends.

A run first plays its planned rounds. Its later rounds are open-ended: one is played only while
some client has a task to learn. So are all those of a real run that was given no end.

A *tick* is a round as the scenario counts it. The two differ once the schedule has skipped rounds
in which nobody would have had anything to send, or has added one so that a task is not lost.
"""

import math
from collections.abc import Iterable

from faircfl.config.schema import Config
from faircfl.config.sources import is_users_own
from strategies.federation_state import FederationState, Member
from strategies.round import Round
from strategies.selectors.base import Candidate


class Schedule:
    """A schedule has no state of its own. It reads and changes that of the federation.

    Args:
        config: the run's configuration.
        federation: the server's state.
        real_sites: whether the clients are real sites.
        one_turn: whether the method learns a task in one turn.
    """

    def __init__(
        self, config: Config, federation: FederationState, real_sites: bool, one_turn: bool
    ) -> None:
        self._config, self._scenario, self._federation = config, config.scenario, federation
        self._real_sites, self._one_turn = real_sites, one_turn

    @property
    def follows_plan(self) -> bool:
        """This is true while the next round is one of the planned ones."""
        federation = self._federation
        return not federation.open_ended and not federation.is_past(self._scenario)

    @property
    def learns_every_task(self) -> bool:
        """This is true unless the user has turned that off, or has left too few picks for it."""
        scenario, federation = self._scenario, self._federation
        if federation.open_ended:
            return True
        picks = scenario.clients_per_round * scenario.rounds_per_task
        # More real sites may join than were planned for, and they must not turn the rule off.
        clients = scenario.clients if self._real_sites else len(federation.active)
        return scenario.learn_every_task and picks >= clients

    @property
    def skips_idle_rounds(self) -> bool:
        """This is true if a period ends as soon as every client has had its one turn."""
        scenario = self._scenario
        is_own_data = self._real_sites or is_users_own(self._config.data["_target_"])
        needs_every_tick = self.follows_plan and bool(scenario.stagger or scenario.trace)
        is_wanted = self._one_turn and is_own_data and scenario.learn_every_task
        return is_wanted and self.learns_every_task and not needs_every_tick

    def may_advance(self, member: Member, round_: int) -> bool | None:
        """Return whether a client may begin its next task, or None if the scenario decides."""
        if self.follows_plan and not self._real_sites:
            return None
        if not self._federation.open_ended and not self._plan_has_more_for(member):
            return False
        return not self._is_learning(member, round_)

    def has_work(self, round_: Round) -> bool:
        """Return whether a round whose roll has been called should train."""
        members, number = list(self._present_and_not_stuck(round_)), round_.record.round
        if self.follows_plan:  # with nobody to train, the round is tried all the same, and fails
            return not members or any(member.must_learn for member in members)
        has_learner = any(self._can_use_turn(member, number) for member in members)
        return has_learner and self._can_play_open_ended(round_)

    def expects_work(self, round_: Round) -> bool:
        """Return whether a client has a later task waiting, which the clock has yet to reach."""
        is_waiting = any(member.waiting for member in self._present_and_not_stuck(round_))
        return is_waiting and self._can_play_open_ended(round_)

    def candidates(self, round_: Round) -> list[Candidate]:
        """Return the clients that the selector may pick from.

        Benched clients are left out, and so are those with nothing to send, unless the round
        would fail without them.
        """
        members, number = self._federation.members, round_.record.round
        fewest, due = self._config.faults.min_replies, self.deadlines(round_)
        able = [each for each in round_.present.values() if members[each.name].can_train]
        available = [c for c in able if members[c.name].benched_until < number or c.name in due]
        if len(available) < fewest:
            available = able
        if not self.skips_idle_rounds:
            return available
        sending = [each for each in available if members[each.name].must_learn]
        others = [each for each in available if not members[each.name].must_learn]
        return sorted(sending + others[: max(fewest - len(sending), 0)])

    def deadlines(self, round_: Round) -> dict[str, int]:
        """Return the clients that have a task to learn, each with the rounds that it has for it."""
        number, scenario = round_.record.round, self._scenario
        # A simulated client that may be away or gone in the next round must not be kept waiting.
        may_vanish = self.follows_plan and bool(scenario.away or scenario.leave or scenario.trace)
        found = {}
        for client in round_.present:
            member = self._federation.members[client]
            if not member.must_learn or self._is_stuck(member):
                continue
            left = self._rounds_left(member, number)
            if left == 1 or member.benched_until < number:
                is_urgent = may_vanish or self.skips_idle_rounds or member.corrections
                found[client] = 1 if is_urgent else left
        return found

    def progress(self, client: str, round_: int) -> float:
        """Return the share of a task's rounds that has passed since the client began its own.

        Any rounds beyond `rounds_per_task` count as the last of those.
        """
        rounds = self._scenario.rounds_per_task
        return min(round_ - self._federation.members[client].since, rounds - 1) / rounds

    def bench(self, clients: Iterable[str], round_: int) -> None:
        """Let clients that failed sit out some rounds. Each failure in a row doubles those."""
        for client in clients:
            member = self._federation.members[client]
            member.benched_until = round_ + min(2**member.failures, self._config.faults.max_backoff)
            member.failures += 1

    def pace(self, round_: Round) -> None:
        """After a round's training, shorten its period if all is learnt, or else lengthen it."""
        federation, number = self._federation, round_.record.round
        members = list(self._present_and_not_stuck(round_))
        if self.skips_idle_rounds and members and not any(each.must_learn for each in members):
            federation.learnt_through = number
            if not self._awaits_absent_clients(round_):
                federation.skipped_ticks += self._last_idle_tick(round_) - federation.tick(number)
        may_lengthen = self.follows_plan and self._scenario.rounds is None
        members += self._away_within_their_task(round_)
        if may_lengthen and any(self._would_lose_task(each, number) for each in members):
            federation.skipped_ticks -= 1

    def is_last(self, round_: int) -> bool:
        """Return whether this round, which has been paced, ends the plan."""
        federation = self._federation
        return not federation.open_ended and federation.tick(round_) >= self._scenario.total_rounds

    def closes_period(self, round_: Round) -> bool:
        """Return whether this round, which has been paced, is the last one of a period."""
        federation, number = self._federation, round_.record.round
        members = list(self._present_and_not_stuck(round_))
        if self.follows_plan:
            if self.is_last(number):
                return round_.trains or federation.unpublished
            latest = max(federation.period_models, default=0)
            if not any(member.period and member.since > latest for member in members):
                return False
        is_busy = any(self._is_learning(member, number + 1) for member in members)
        return federation.unpublished and not (round_.trains and is_busy)

    def ends_run(self, round_: Round) -> bool:
        """Return whether no round is due after this one, which knows if it closes a period."""
        if self._config.service and self._real_sites:
            return False
        if not self._federation.open_ended:
            return self.is_last(round_.record.round)
        has_more = any(member.waiting for member in self._present_and_not_stuck(round_))
        return round_.closes_period and not has_more

    def retry_stuck_clients(self) -> None:
        """Give new attempts to the clients that failed too often to learn their task."""
        for member in self._federation.members.values():
            if self._is_stuck(member):
                member.failures = member.benched_until = 0

    def _can_play_open_ended(self, round_: Round) -> bool:
        has_enough_clients = len(round_.present) >= self._config.faults.min_replies
        return self._federation.open_ended and has_enough_clients

    def _present_and_not_stuck(self, round_: Round) -> Iterable[Member]:
        present = (self._federation.members[client] for client in round_.present)
        return (member for member in present if not self._is_stuck(member))

    def _away_within_their_task(self, round_: Round) -> list[Member]:
        """Return the simulated clients that are away by chance, and so will come back."""
        record = round_.record
        failing = {failure["client"] for failure in record.failures}
        away = (self._federation.members[name] for name in record.absent if name not in failing)
        tick = self._federation.tick(record.round)
        return [
            member
            for member in away
            if self._scenario.away
            and (member.last_tick or 0) >= tick
            and not self._is_stuck(member)
        ]

    def _is_learning(self, member: Member, round_: int) -> bool:
        # A client that has sent its part waits for the others, so that all begin a period together.
        is_waiting = self.skips_idle_rounds and member.since > self._federation.learnt_through
        return is_waiting or self._can_use_turn(member, round_)

    def _can_use_turn(self, member: Member, round_: int) -> bool:
        if member.must_learn:
            return True
        if self.skips_idle_rounds or not member.task or not member.can_train:
            return False
        return round_ - member.since < self._scenario.rounds_per_task

    def _rounds_left(self, member: Member, round_: int) -> int:
        """Return the rounds, with this one, until a client's task has had all that it should."""
        tick = self._federation.tick(round_)
        left = self._scenario.rounds_per_task - (round_ - member.since)
        if member.last_tick is not None:
            left = member.last_tick - tick + 1
        if self.follows_plan:
            left = min(left, self._scenario.total_rounds - tick + 1)
        return max(left, 1)

    def _would_lose_task(self, member: Member, round_: int) -> bool:
        """Return whether a task of this client's would stay unlearnt if the clock went on."""
        if not self.is_last(round_):
            return member.must_learn and member.last_tick == self._federation.tick(round_)
        is_behind = self._real_sites and bool(member.waiting) and self._plan_has_more_for(member)
        return member.must_learn or (is_behind and self.learns_every_task)

    def _plan_has_more_for(self, member: Member) -> bool:
        is_within = self._scenario.rounds is not None or member.task < self._scenario.tasks
        return self.follows_plan and is_within

    def _awaits_absent_clients(self, round_: Round) -> bool:
        """Return whether a simulated client may yet come with a task of this period."""
        if self._real_sites or not self.follows_plan or not round_.record.absent:
            return False
        has_failed = any(each["stage"] == "roll call" for each in round_.record.failures)
        return has_failed or bool(self._scenario.away or self._scenario.late)

    def _last_idle_tick(self, round_: Round) -> int:
        """Return the tick that ends this period, or the plan if no client has more to come."""
        scenario, tick = self._scenario, self._federation.tick(round_.record.round)
        end_of_period = math.ceil(tick / scenario.rounds_per_task) * scenario.rounds_per_task
        if not self.follows_plan:
            return end_of_period
        members = self._federation.active.values()
        if round_.record.absent or any(member.waiting for member in members):
            return min(end_of_period, scenario.total_rounds)
        return scenario.total_rounds

    def _is_stuck(self, member: Member) -> bool:
        """A client that always fails keeps its task, but must not use up rounds for ever."""
        return member.must_learn and member.failures > self._config.faults.retries
