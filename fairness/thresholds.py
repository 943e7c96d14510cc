"""This module defines the parameters of the fairness scores."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import get_args

from faircfl.config.schema import Fairness, Similarity

_DEFAULT = Fairness()
MAX_TREND_WINDOW = 10**9
SIMILARITIES = get_args(Similarity)
# The code published with Noor (2024) judges only pairs this similar, so results show both.
THESIS_MIN_SIMILARITY = 0.8


@dataclass(frozen=True)
class Thresholds:
    """The thresholds say what counts as similar, as a fair pair and as a fair round.

    Attributes:
        pair_threshold: a pair is fair if its DAF or DFF value is below this.
        round_threshold: a round is fair if at least this share of its judged pairs is fair.
        min_similarity: pairs less similar than this are not judged.
        trend_window: the rounds in each half of the `trend` feature.
        similarity: with "participation", S is the cosine of two clients' six features. With "data",
            it is also multiplied by the cosine of their `total`s by label in that round.

    Raises:
        ValueError: if a value is of the wrong kind, or out of its range.
    """

    pair_threshold: float = _DEFAULT.pair_threshold
    round_threshold: float = _DEFAULT.round_threshold
    min_similarity: float = _DEFAULT.min_similarity
    trend_window: int = _DEFAULT.trend_window
    similarity: Similarity = _DEFAULT.similarity

    def __post_init__(self) -> None:
        # Two changes in accuracy can differ by up to 2; shares and cosines stop at 1.
        for name, highest in (("pair_threshold", 2), ("round_threshold", 1), ("min_similarity", 1)):
            value = getattr(self, name)
            is_number = isinstance(value, Real) and not isinstance(value, bool)
            if not (is_number and 0 <= value <= highest):
                raise ValueError(f"{name} must be a number from 0 to {highest}, not {value!r}")
        window: object = self.trend_window
        is_whole = isinstance(window, Integral) and not isinstance(window, bool)
        if not (is_whole and 1 <= self.trend_window <= MAX_TREND_WINDOW):
            raise ValueError(
                f"trend_window must be a whole number from 1 to {MAX_TREND_WINDOW:,}, "
                f"not {window!r}"
            )
        if self.similarity not in SIMILARITIES:
            choices = " or ".join(SIMILARITIES)
            raise ValueError(f"similarity must be {choices}, not {self.similarity!r}")
