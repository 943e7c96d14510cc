"""These are the selectors of Noor's thesis (2024), sections 4.4 and 4.5."""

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
    """This selector picks the clients that have trained in the lowest share of their rounds."""

    def select(self, context: SelectionContext, state: dict[str, Any]) -> Selection:
        def rate(_: Candidate, standing: Standing) -> tuple[float, str]:
            rounds = context.round - standing.first_round
            reason = f"low participation: {standing.selections} of {rounds} rounds"
            return standing.selections / rounds, reason

        return lowest(context, rate), state


@dataclass(frozen=True)
class LowAccuracy(Selector):
    """This selector picks the clients with the lowest accuracy."""

    def select(self, context: SelectionContext, state: dict[str, Any]) -> Selection:
        return lowest(context, lambda _, s: (s.accuracy, f"low accuracy: {s.accuracy:.3f}")), state


@dataclass(frozen=True)
class LowAverage(Selector):
    """This selector picks the clients with the lowest mean of the six features of participation.

    The features are normalised over the candidates that have been evaluated.

    Attributes:
        reverse: whether irregular and long gaps count as low, as they do in the thesis' code.
    """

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
    """This selector cycles through `LowParticipation`, `LowAccuracy` and `LowAverage`.

    It moves on to the next whenever the figure that it watches was too bad in the last round.

    Attributes:
        watch: that figure. `daf` and `dff` are a round's share of fair pairs by that score, and
            `lower` is the lower of the two. Any metric's name will do too.
        reverse: as in `LowAverage`.
        limit: the worst value that it accepts. With None, a share of fair pairs must reach
            `fairness.round_threshold`, and a metric must not be worse than in the round before.
    """

    watch: str = "daf"
    reverse: bool = True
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
        """Return why to move on, if the last round had too few fair pairs, despite any noise."""
        assert history.last is not None
        ratios = (history.last.highest(score) for score in _RATIOS[self.watch])
        ratio = min((each for each in ratios if each is not None), default=None)
        limit = history.thresholds.round_threshold if self.limit is None else self.limit
        return f"ρ was {ratio:.2f}" if ratio is not None and ratio < limit else None

    def _worse(self, history: Tracker, before: float | None) -> tuple[str | None, float | None]:
        """Return why to move on if the metric is too bad, and the value to remember."""
        value = history.measure(self.watch)
        limit = before if self.limit is None else self.limit
        if value is None:
            return None, before
        sign = 1 if history.metric(self.watch).higher_is_better else -1
        is_worse = limit is not None and round(sign * (value - limit), DECIMALS) < 0
        cause = f"{self.watch} was {value:.3f}" if is_worse else None
        return cause, value
