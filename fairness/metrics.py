"""A metric is one function: of a round's scores, or of a whole audit."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

from faircfl.core.errors import UserError

UNDEFINED = "–"
# Names that the tables and the JSON have already, besides the built-in metrics.
_RESERVED = re.compile(
    r"(daf|dff)(_s08|_informative.*|_s08_informative.*)?|.*_task\d+|bytes(_up|_down)?|gain"
    r"|gap(_low|_high|_has_small_group)?|setting|group|data|scenario|method|strategy|control|seed"
    r"|run|steer_on|evaluate_on|seconds|steps|relative_accuracy|sensitivity|precision|auroc|lower"
    r"|round|task|clients|accuracy|worst_accuracy|still|uniform|informative|caution"
    r"|metric|value|rounds|client_accuracy|temporal_(accuracy|worst_client|transfer|fairness)"
    r"|informative_rounds|unmeasured|groups|thresholds|warnings|positive|periods"
)

Unit = Literal["", "%", "points"]


class MetricError(UserError):
    """A user's metric that cannot be used."""


@dataclass(frozen=True)
class Metric:
    """How a figure is titled and printed, and the function that gives it, if it has one."""

    title: str
    scale: float = 100
    decimals: int = 1
    unit: str = "%"
    higher_is_better: bool = True
    name: str = ""
    function: Callable[[Any], Any] | None = None
    per_round: bool = False

    def __call__(self, scores: Any) -> float | None:
        """The function's value, or None if that is None or NaN.

        Raises:
            MetricError: if the function raises, or returns anything but a finite number.
        """
        try:
            value = self.function(scores) if self.function else None
        except Exception as error:
            raise MetricError(f"the metric {self.name} failed: {error!r}") from error
        if value is not None and (not isinstance(value, Real) or math.isinf(value)):
            raise MetricError(f"the metric {self.name} gave {value!r:.80}, not a number or None")
        return None if value is None or math.isnan(value) else float(value)

    def number(self, value: float | None, signed: bool = False) -> str:
        """The value in this metric's unit, without the unit."""
        if value is None or math.isnan(value):
            return UNDEFINED
        shown = round(value * self.scale, self.decimals) + 0.0
        return f"{shown:{'+' if signed and shown else ''},.{self.decimals}f}".replace("-", "−")

    @property
    def heading(self) -> str:
        """The title with its unit."""
        return f"{self.title} ({self.unit})" if self.unit else self.title

    @property
    def is_reserved(self) -> bool:
        """Whether a column of the tables already has this name."""
        return bool(_RESERVED.fullmatch(self.name))


PERCENT = Metric("")
_Decorator = Callable[[Callable[[Any], Any]], Metric]


def final_metric(title: str, *, higher_is_better: bool = True, unit: Unit = "") -> _Decorator:
    """Makes a metric of a function from an `Audit` to a number, or to None where undefined.

    The metric takes the function's name. With the unit "%" or "points", 0.5 is printed as 50.0.
    """
    return _decorator(title, higher_is_better, unit, per_round=False)


def round_metric(title: str, *, higher_is_better: bool = True, unit: Unit = "") -> _Decorator:
    """Like `final_metric`, for a function of a `RoundScore`. A run's figure is its mean."""
    return _decorator(title, higher_is_better, unit, per_round=True)


def _decorator(title: str, higher_is_better: bool, unit: Unit, per_round: bool) -> _Decorator:
    if not isinstance(title, str):
        raise UserError('a metric needs a title, as in @final_metric("Median client")')
    scale, decimals = (100, 1) if unit in ("%", "points") else (1, 3)
    return lambda function: Metric(
        title, scale, decimals, unit, higher_is_better, function.__name__, function, per_round
    )
