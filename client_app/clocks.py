"""A clock says when a client is reachable, and which of its tasks it is in."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Protocol

from client_app.protocol.requests import Progress
from client_app.trace import read_trace
from continual.runtime.seeding import derive_seed, numpy_generator
from faircfl.config.schema import Scenario


class Clock(Protocol):
    """A clock answers a roll call for one client."""

    def task(self, client: str, round_: int, progress: Progress, arrived: int) -> int | None:
        """Return the number of the client's task in this round, or None while it is away.

        Args:
            client: its name.
            round_: the round, from 1.
            progress: how far the server knows the client to have come.
            arrived: the number of tasks that it has data for.
        """

    def last_tick(self, client: str, progress: Progress) -> int | None:
        """Return the tick after which the clock may end the client's task.

        None means that only the server can end it, or that the clock cannot tell.
        """


def _step(progress: Progress, last: int) -> int | None:
    """Move on by one task at most, so that none is missed, and never beyond the `last`."""
    if progress.advance and progress.task < last:
        return progress.task + 1
    return progress.task or None


class SiteClock:
    """A real site starts its next task once the data is there and the server lets it."""

    def task(self, client: str, round_: int, progress: Progress, arrived: int) -> int | None:
        return _step(progress, arrived)

    def last_tick(self, client: str, progress: Progress) -> int | None:
        return None


class SimulatedClock:
    """A simulation's clock runs on while a client is away, so a client can miss a whole task.

    `periods` has the period of each of a client's tasks. It joins when its first one begins, and
    stays in its last task during a period that it lacks.
    """

    def __init__(
        self,
        scenario: Scenario,
        seed: int,
        clients: Sequence[str],
        periods: Mapping[str, Sequence[int]] | None = None,
    ) -> None:
        self._periods = periods if periods and scenario.follow_periods else {}
        self._scenario, self._seed = scenario, seed
        self._trace = read_trace(scenario.trace, clients) if scenario.trace else None
        rng = numpy_generator(seed, "clocks")
        names = sorted(clients)
        delays = rng.integers(0, scenario.stagger + 1, len(names))
        self._delay = dict(zip(names, delays.tolist(), strict=True))
        # Somebody is there from the start.
        order = rng.permutation(len(names))
        late = order[: min(round(scenario.late * len(names)), len(names) - 1)]
        halfway = max(2, scenario.total_rounds // 2)
        self._joins = {names[index]: int(rng.integers(2, halfway + 1)) for index in late}
        # Somebody is there to the end, and those who came first are the first to go.
        leaving = order[::-1][: min(round(scenario.leave * len(names)), len(names) - 1)]
        first, final = halfway + 1, max(halfway + 1, scenario.total_rounds)
        self._leaves = {names[index]: int(rng.integers(first, final + 1)) for index in leaving}

    def task(self, client: str, round_: int, progress: Progress, arrived: int) -> int | None:
        tick = progress.tick
        task = self._ticks_begun(client, tick) // self._scenario.rounds_per_task + 1
        if client in self._periods:
            task = bisect_right(self._periods[client], task)
        if progress.advance is not None:  # after the planned rounds, nobody comes or goes
            return _step(progress, min(max(task, 1), arrived))
        is_member = self._joins.get(client, 1) <= tick < self._leaves.get(client, math.inf)
        if not is_member or self._away(client, round_):
            return None
        if self._trace is not None:
            if (tick, client) not in self._trace:
                return None
            task = self._trace[tick, client] or task
        return min(task, arrived) or None

    def last_tick(self, client: str, progress: Progress) -> int | None:
        if progress.advance is not None or self._trace is not None:
            return None
        tick, rounds = progress.tick, self._scenario.rounds_per_task
        periods_over = self._ticks_begun(client, tick) // rounds
        next_period = self._delay[client] + (periods_over + 1) * rounds + 1
        return min(next_period, self._leaves.get(client, next_period)) - 1

    def first_period(self, client: str) -> int:
        """Return the number of the period in which the client joins."""
        return self._periods.get(client, [1])[0]

    def _ticks_begun(self, client: str, tick: int) -> int:
        """Return how many ticks of the client's own, delayed, clock came before this one."""
        return max(0, tick - 1 - self._delay[client])

    def _away(self, client: str, round_: int) -> bool:
        chance = self._scenario.away
        return chance > 0 and derive_seed(self._seed, "away", round_, client) / 2**63 < chance
