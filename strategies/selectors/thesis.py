"""The selectors of Noor (2024), sections 4.4 and 4.5."""

from dataclasses import dataclass
from typing import Any, Literal

from fairness import FEATURES, Standing, normalise
from strategies.selectors.base import Ballot, Candidate, Pick, Selector, lowest

_REVERSED = [FEATURES.index("regularity"), FEATURES.index("average_interval")]


@dataclass(frozen=True)
class LowParticipation(Selector):
    def select(self, ballot: Ballot, state: dict[str, Any]) -> tuple[list[Pick], dict[str, Any]]:
        def rate(_: Candidate, standing: Standing) -> tuple[float, str]:
            rounds = ballot.round - standing.first_round
            reason = f"low participation: {standing.selections} of {rounds} rounds"
            return standing.selections / rounds, reason

        return lowest(ballot, rate), state


@dataclass(frozen=True)
class LowAccuracy(Selector):
    def select(self, ballot: Ballot, state: dict[str, Any]) -> tuple[list[Pick], dict[str, Any]]:
        return lowest(ballot, lambda _, s: (s.accuracy, f"low accuracy: {s.accuracy:.3f}")), state


@dataclass(frozen=True)
class LowAverage(Selector):
    """The features are normalised over the candidates that have rows."""

    reverse: bool = True

    def select(self, ballot: Ballot, state: dict[str, Any]) -> tuple[list[Pick], dict[str, Any]]:
        names = [c.name for c in ballot.candidates if ballot.history.standing(c.name)]
        means: dict[str, float] = {}
        if names:
            features = normalise(ballot.history.features(names))
            if self.reverse:
                features[:, _REVERSED] = 1 - features[:, _REVERSED]
            means = dict(zip(names, features.mean(1), strict=True))

        def mean(candidate: Candidate, _: Standing) -> tuple[float, str]:
            return means[candidate.name], f"low average feature: {means[candidate.name]:.3f}"

        return lowest(ballot, mean), state


@dataclass(frozen=True)
class Dynamic(Selector):
    """Moves on to the next of the three whenever a round was unfair."""

    watch: Literal["daf", "dff", "lower"] = "daf"
    reverse: bool = True

    def select(self, ballot: Ballot, state: dict[str, Any]) -> tuple[list[Pick], dict[str, Any]]:
        cycle = (LowParticipation(), LowAccuracy(), LowAverage(self.reverse))
        position, seen = state.get("position", 0), state.get("seen", 0)
        why = ""
        # A round that nobody was evaluated in has no ratio: the one before does not count twice.
        if (last := ballot.history.last) is not None and last.round > seen:
            seen = last.round
            watched = {"daf": [last.daf], "dff": [last.dff], "lower": [last.daf, last.dff]}
            ratio = min((r for r in watched[self.watch] if r is not None), default=None)
            if ratio is not None and ratio < ballot.history.thresholds.round_threshold:
                position = (position + 1) % len(cycle)
                why = f" (moved on, since ρ was {ratio:.2f})"
        picks, _ = cycle[position].select(ballot, {})
        picks = [Pick(client, reason + why) for client, reason in picks]
        return picks, {"position": position, "seen": seen}
