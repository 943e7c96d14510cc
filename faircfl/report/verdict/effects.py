"""This module words one comparison: how large it is, and why nothing may be claimed of it."""

from faircfl.core.wording import counted
from faircfl.report.links import Linked, names_left_behind
from faircfl.report.study import Study
from faircfl.report.study.comparisons import MIN_SEEDS, Comparison, Finding
from faircfl.report.study.variants import Variant
from faircfl.report.wording import p_value


def is_shown(test: Comparison) -> bool:
    """Return whether a comparison is paired, corrected and clear, which alone counts as shown."""
    return test.finding in (Finding.BETTER, Finding.WORSE)


def effect(study: Study, test: Comparison) -> str:
    """Return a difference with its unit, such as `+1.2 points`."""
    metric = study.metrics[test.metric]
    unit = "points" if metric.unit == "%" else metric.unit
    return f"{metric.number(test.difference, signed=True)} {unit}".strip()


def unproven(study: Study, test: Comparison) -> str:
    """Give a difference that is not shown, and the reason, which never is that it is small."""
    opening = f"{test.group} differs from {test.baseline} by {effect(study, test)}"
    if test.finding is Finding.TOO_FEW_SEEDS:
        return f"{opening} on {counted(test.pairs, 'seed')}, and a test needs {MIN_SEEDS} or more."
    if test.finding is Finding.NO_SPREAD:
        return f"{opening} in each of {test.pairs} seeds, which leaves no noise to test against."
    metric = study.metrics[test.metric]
    low, high = (metric.number(end, signed=True) for end in (test.ci_low, test.ci_high))
    return (
        f"{opening}, but {test.pairs} seeds cannot rule out chance (95% interval {low} to {high}, "
        f"{p_value(test.p_holm)} after correction)."
    )


def who_is_left_behind(study: Study, variant: Variant) -> str:
    """Return the sentence that must follow any praise of a variant's fair rounds, if any."""
    if not (cases := study.left_behind(variant)):
        return ""
    return Linked(f"Left behind under {variant.name}: ", names_left_behind(cases, 3), ".")
