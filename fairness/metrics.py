"""This module makes a metric of a function, either of one round's scores or of a whole audit."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

from faircfl.core.errors import UserError
from faircfl.core.places import user_code_location

UNDEFINED = "–"
# The tables and the JSON have these names already, besides those of the built-in metrics.
_RESERVED = re.compile(
    r"(daf|dff)(_low|_high|_s08|_informative.*|_s08_informative.*)?|.*_task\d+|bytes(_up|_down)?|gain"
    r"|gap(_low|_high|_has_small_group|_uncompared)?"
    r"|setting|group|data|scenario|method|strategy|control|seed"
    r"|run|steer_on|evaluate_on|seconds|steps|relative_accuracy|sensitivity|precision|auroc|lower"
    r"|round|task|clients|accuracy|worst_accuracy|still|uniform|informative|caution"
    r"|metric|value|rounds|client_accuracy|temporal_(accuracy|worst_client|transfer|fairness)"
    r"|informative_rounds|unmeasured|groups|thresholds|warnings|positive|periods|intervals"
    r"|left_behind|held_out_((constant_|balanced_)?accuracy|auroc)"
)

Unit = Literal["", "%", "points"]


class MetricError(UserError):
    """A user's metric failed, or gave something that is no number."""


@dataclass(frozen=True)
class Metric:
    """A metric says how a figure is computed, titled and printed.

    `final_metric` and `round_metric` make one of a function.

    Attributes:
        title: what tables call the figure.
        scale: what a value is multiplied by for printing, such as 100 for a percentage.
        decimals: the digits that are printed after the point.
        unit: the unit of the printed value, or "".
        higher_is_better: whether a higher value counts as better when runs are compared.
        name: the figure's key in JSON, and its column in CSV files.
        function: computes the value. It is None for a figure that is computed elsewhere.
        per_round: whether `function` takes a `RoundScore` rather than an `Audit`.
    """

    title: str
    scale: float = 100
    decimals: int = 1
    unit: str = "%"
    higher_is_better: bool = True
    name: str = ""
    function: Callable[[Any], Any] | None = None
    per_round: bool = False

    def __call__(self, scores: Any) -> float | None:
        """Compute the metric.

        Args:
            scores: a `RoundScore` if the metric is per round, or else an `Audit`.

        Returns:
            The function's value; None if that is None or NaN, or if there is no function.

        Raises:
            MetricError: if the function raises, or returns anything else but a finite number.
        """
        if self.function is None:
            return None
        try:
            value = self.function(scores)
        except Exception as error:
            cause = f"{error!r}{user_code_location(error)}"
            raise MetricError(f"the metric {self.name} failed: {cause}") from error
        if value is None:
            return None
        if not isinstance(value, Real) or math.isinf(value):
            raise MetricError(f"the metric {self.name} gave {value!r:.80}, not a number or None")
        return None if math.isnan(value) else float(value)

    def number(self, value: float | None, signed: bool = False) -> str:
        """Format a value of this metric.

        Args:
            value: the value, not yet scaled.
            signed: whether a positive value gets a plus sign, as a difference does.

        Returns:
            The scaled number without its unit, or a dash if the value is None or NaN.
        """
        if value is None or math.isnan(value):
            return UNDEFINED
        shown = round(value * self.scale, self.decimals) + 0.0  # adding 0.0 turns -0.0 into 0.0
        sign = "+" if signed and shown != 0 else ""
        return f"{shown:{sign},.{self.decimals}f}".replace("-", "−")

    @property
    def heading(self) -> str:
        """The heading is the title with its unit."""
        return f"{self.title} ({self.unit})" if self.unit else self.title

    @property
    def is_reserved(self) -> bool:
        """This says whether a column of the tables already has the metric's name."""
        return bool(_RESERVED.fullmatch(self.name))


# This prints any share as a percentage.
PERCENT = Metric("")
_Decorator = Callable[[Callable[[Any], Any]], Metric]


def final_metric(title: str, *, higher_is_better: bool = True, unit: Unit = "") -> _Decorator:
    """Make a metric of a function from an `Audit` to a number, or to None where undefined.

    Args:
        title: what tables call the metric. Its name is that of the function.
        higher_is_better: whether a higher value counts as better when runs are compared.
        unit: with "%" or "points", 0.5 is printed as 50.0; with "", as 0.500.

    Returns:
        A decorator that turns the function into a `Metric`.
    """
    return _decorator(title, higher_is_better, unit, per_round=False)


def round_metric(title: str, *, higher_is_better: bool = True, unit: Unit = "") -> _Decorator:
    """Make a metric of a function from a `RoundScore` to a number, or to None where undefined.

    A run's figure is the metric's mean over the rounds.

    Args:
        title: what tables call the metric. Its name is that of the function.
        higher_is_better: whether a higher value counts as better when runs are compared.
        unit: with "%" or "points", 0.5 is printed as 50.0; with "", as 0.500.

    Returns:
        A decorator that turns the function into a `Metric`.
    """
    return _decorator(title, higher_is_better, unit, per_round=True)


def _decorator(title: str, higher_is_better: bool, unit: Unit, per_round: bool) -> _Decorator:
    if not isinstance(title, str):
        raise UserError('a metric needs a title, as in @final_metric("Median client")')
    scale, decimals = (100, 1) if unit in ("%", "points") else (1, 3)

    def make_metric(function: Callable[[Any], Any]) -> Metric:
        return Metric(
            title=title,
            scale=scale,
            decimals=decimals,
            unit=unit,
            higher_is_better=higher_is_better,
            name=function.__name__,
            function=function,
            per_round=per_round,
        )

    return make_metric
