"""This module lists the clients that a variant's runs left behind."""

from collections.abc import Sequence
from typing import NamedTuple

from faircfl.report.study.run import ScoredRun
from fairness.scores import SCORES


class Behind(NamedTuple):
    """This is one client that was left behind in one run, with the `rounds` by each score."""

    client: str
    run: ScoredRun
    rounds: dict[str, list[int]]

    @property
    def round_count(self) -> int:
        """This counts the rounds in which either score left it behind."""
        return len(set().union(*self.rounds.values()))


def left_behind(runs: Sequence[ScoredRun]) -> list[Behind]:
    """Return each run's clients that were left behind, those with the most such rounds first."""
    found = []
    for run in runs:
        by_score = run.audit.summary.left_behind
        for client in sorted(set().union(*by_score.values())):
            rounds = {score: by_score[score].get(client, []) for score in SCORES}
            found.append(Behind(client, run, rounds))
    return sorted(found, key=lambda each: -each.round_count)


def distinct_clients(cases: Sequence[Behind]) -> list[Behind]:
    """Keep each client's first case. Where seeds deal the clients, each seed has its own."""
    first: dict[tuple[str, int | None], Behind] = {}
    for case in cases:
        seed = case.run.seed if case.run.clients_are_dealt else None
        first.setdefault((case.client, seed), case)
    return list(first.values())
