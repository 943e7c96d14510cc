"""The selectors of Noor (2024), sections 4.4 and 4.5."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from fairness import FEATURES, Standing, Tracker, normalise
from fairness.features import DECIMALS
from strategies.selectors.base import Candidate, Pick, Selection, SelectionContext, Selector, lowest

_REVERSED = [FEATURES.index("regularity"), FEATURES.index("average_interval")]
_RATIOS = {"daf": ["daf"], "dff": ["dff"], "lower": ["daf", "dff"]}


@dataclass(frozen=True)
class LowParticipation(Selector):
    def select(self, context: SelectionContext, state: dict[str, Any]) -> Selection:
        def rate(_: Candidate, standing: Standing) -> tuple[float, str]:
            rounds = context.round - standing.first_round
            reason = f"low participation: {standing.selections} of {rounds} rounds"
            return standing.selections / rounds, reason

        return lowest(context, rate), state


@dataclass(frozen=True)
class LowAccuracy(Selector):
    def select(self, context: SelectionContext, state: dict[str, Any]) -> Selection:
        return lowest(context, lambda _, s: (s.accuracy, f"low accuracy: {s.accuracy:.3f}")), state


@dataclass(frozen=True)
class LowAverage(Selector):
    """The features are normalised over the candidates that have rows."""

    # count irregular and long gaps as low engagement, as the thesis' code does
    reverse: bool = True

    def select(self, context: SelectionContext, state: dict[str, Any]) -> Selection:
        names = [c.name for c in context.candidates if context.history.standing(c.name)]
        means: dict[str, float] = {}
        if names:
            features = normalise(context.history.features(names))
            if self.reverse:
                features[:, _REVERSED] = 1 - features[:, _REVERSED]
            means = dict(zip(names, features.mean(1), strict=True))

        def mean(candidate: Candidate, _: Standing) -> tuple[float, str]:
            return means[candidate.name], f"low average feature: {means[candidate.name]:.3f}"

        return lowest(context, mean), state


@dataclass(frozen=True)
class Dynamic(Selector):
    """Moves on to the next of the three whenever what it watches is worse than `limit`.

    Without a limit, ρ must reach the round threshold, and a metric must not have got worse.
    """

    watch: str = "daf"  # what makes it move on: daf, dff, lower (of the two), or any metric's name
    reverse: bool = True  # as in low_average
    # the worst value that it accepts; None is the round threshold, or a metric's value before
    limit: Annotated[float, Field(allow_inf_nan=False)] | None = None

    @property
    def watched_metrics(self) -> tuple[str, ...]:
        return () if self.watch in _RATIOS else (self.watch,)

    def select(self, context: SelectionContext, state: dict[str, Any]) -> Selection:
        cycle = (LowParticipation(), LowAccuracy(), LowAverage(self.reverse))
        state, why = {"position": 0, "seen": 0} | state, ""
        # A round that nobody was evaluated in has no ratio: the one before does not count twice.
        if (last := context.history.last) is not None and last.round > state["seen"]:
            state["seen"] = last.round
            if self.watch in _RATIOS:
                cause = self._unfair(context.history)
            else:
                cause, state["value"] = self._worse(context.history, state.get("value"))
            if cause:
                state["position"] = (state["position"] + 1) % len(cycle)
                why = f" (moved on, since {cause})"
        picks, _ = cycle[state["position"]].select(context, {})
        return [Pick(client, reason + why) for client, reason in picks], state

    def _unfair(self, history: Tracker) -> str | None:
        ratios = (getattr(history.last, score) for score in _RATIOS[self.watch])
        ratio = min((each for each in ratios if each is not None), default=None)
        limit = history.thresholds.round_threshold if self.limit is None else self.limit
        return f"ρ was {ratio:.2f}" if ratio is not None and ratio < limit else None

    def _worse(self, history: Tracker, before: float | None) -> tuple[str | None, float | None]:
        """Why to move on, if so, and the value to remember."""
        value, limit = history.measure(self.watch), before if self.limit is None else self.limit
        if value is None:
            return None, before
        sign = 1 if history.metric(self.watch).higher_is_better else -1
        is_worse = limit is not None and round(sign * (value - limit), DECIMALS) < 0
        return f"{self.watch} was {value:.3f}" if is_worse else None, value
