"""This module words how variants compare with their baselines.

Only a paired, Holm-corrected result counts as shown: a `Finding` of better or worse.
"""

from collections.abc import Sequence
from typing import NamedTuple

from faircfl.config.controls import CONTROLS
from faircfl.report.study import Study
from faircfl.report.study.columns import COMPANIONS, HEADLINE, INFORMATIVE_SHARES, METRICS, score_of
from faircfl.report.study.comparisons import MIN_SEEDS, Comparison, Finding
from faircfl.report.study.variants import Variant
from faircfl.report.wording import counted
from fairness.metrics import PERCENT
from fairness.scores import SCORES

_ACCURACY = "average_accuracy"


class _Words(NamedTuple):
    better: str
    worse: str


_WORDS = {
    _ACCURACY: _Words("more accurate", "less accurate"),
    "worst_client_accuracy": _Words("better for the worst client", "worse for the worst client"),
    "longest_wait": _Words(
        "quicker to give every client a turn", "slower to give every client a turn"
    ),
    "daf_informative": _Words("fairer by DAF", "less fair by DAF"),
    "dff_informative": _Words("fairer by DFF", "less fair by DFF"),
}
# The headline lists the variants that are not fairer under these openings.
_OTHER_CLAIMS = (
    ("Less fair", Finding.WORSE, INFORMATIVE_SHARES),
    ("More accurate", Finding.BETTER, (_ACCURACY,)),
    ("Less accurate", Finding.WORSE, (_ACCURACY,)),
    ("Better for the worst client", Finding.BETTER, ("worst_client_accuracy",)),
    ("Worse for the worst client", Finding.WORSE, ("worst_client_accuracy",)),
)
_WHY_NO_CLAIM = {
    Finding.UNCLEAR: "May be chance",
    Finding.NO_SPREAD: "The same gap in every seed, so untested",
    Finding.TOO_FEW_SEEDS: "Defined in too few seeds",
}


def headline(study: Study, setting: str, compared: list[Variant]) -> str:
    """Sum up a setting in a few sentences. `compared` are its contenders that have a baseline."""
    if not compared:
        return _headline_without_rivals(study, setting)
    tested = [variant for variant in compared if _paired_seeds(study, variant) >= MIN_SEEDS]
    if not tested:
        most = max(_paired_seeds(study, variant) for variant in compared)
        return (
            f"Too few seeds to tell: the groups share {counted(most, 'seed')} with their baseline, "
            f"and a verdict needs {MIN_SEEDS} or more."
        )
    sentences = _claims(study, tested)
    has_lone_baseline = any(each.baseline and each.baseline.trains_alone for each in tested)
    if has_lone_baseline and study.easier_alone(setting):
        sentences.append("But a lone client chooses among fewer labels; see the gain by joining.")
    if untested := len(compared) - len(tested):
        sentences.append(f"Too few seeds to judge {counted(untested, 'other group')}.")
    if controls := _more_accurate_controls(study, setting):
        sentences.append(controls)
    return " ".join(sentences)


def against_baseline(study: Study, variant: Variant) -> str:
    """Say how a variant differs from its baseline in each headline figure, shown or not."""
    if variant.baseline is None:
        return "It is compared with nothing here."
    seeds = _paired_seeds(study, variant)
    opening = f"Against {variant.baseline.name}, over {counted(seeds, 'paired seed')}"
    if seeds < MIN_SEEDS:
        return f"{opening}: too few seeds to tell a difference from chance."
    tests = _comparisons(study, variant, HEADLINE)
    shown = [f"{_claim(test)} ({_effect(test)})" for test in tests if _is_shown(test)]
    sentences = [f"{opening}: {_join(shown) if shown else 'no difference is shown'}."]
    for finding, reason in _WHY_NO_CLAIM.items():
        gaps = [_named_gap(test) for test in tests if test.finding is finding and test.pairs]
        if gaps:
            sentences.append(f"{reason}: {', '.join(gaps)}.")
    return " ".join(sentences)


def describe_control(study: Study, variant: Variant) -> str:
    """Say what a control does, and how it compares with its baseline."""
    if variant.control == "frozen":
        return (
            f"It never learns, and {_outcome(study, variant)}. That fairness is empty: DAF and "
            "DFF compare changes between clients, and nothing changes except when a task does."
        )
    purpose = CONTROLS[variant.control].purpose if variant.control in CONTROLS else "is a control"
    if variant.trains_alone and study.easier_alone(variant.setting):
        purpose += ", which then chooses among fewer labels"
    return f"It {purpose}. {against_baseline(study, variant)}"


def _headline_without_rivals(study: Study, setting: str) -> str:
    if any(variant.baseline for variant in study.variants_in(setting)):
        rest = _more_accurate_controls(study, setting) or "Only controls are compared with it here."
    else:
        rest = "There is no baseline here to compare it with."
    subject = study.subject(setting)
    return f"{subject.name} {_outcome(study, subject)}. {rest}"


def _claims(study: Study, tested: list[Variant]) -> list[str]:
    """Say which of these variants are fairer than their baselines, then what the others show."""
    baselines = {variant.baseline.name for variant in tested if variant.baseline}
    baseline = baselines.pop() if len(baselines) == 1 else "its baseline"

    def has(variant: Variant, finding: Finding, metrics: Sequence[str]) -> bool:
        return any(test.finding is finding for test in _comparisons(study, variant, metrics))

    fairer = [variant for variant in tested if has(variant, Finding.BETTER, INFORMATIVE_SHARES)]
    if fairer:
        sentences = [f"{_fairer_clause(study, variant)}." for variant in fairer]
        sentences[0] = f"Against {baseline}, {sentences[0]}"
    elif any(_fairness_was_compared(study, variant) for variant in tested):
        sentences = [f"Nothing here is shown to be fairer than {baseline} by DAF or DFF."]
    else:
        sentences = ["Fairness could not be compared, for lack of informative rounds."]

    others = [variant for variant in tested if variant not in fairer]
    for opening, finding, metrics in _OTHER_CLAIMS:
        names = [variant.name for variant in others if has(variant, finding, metrics)]
        if names:
            sentences.append(f"{opening} than {baseline}: {'; '.join(names)}.")

    accuracy_tests = _accuracy_comparisons(study, tested)
    if not fairer and not any(map(_is_shown, accuracy_tests)):
        widest = max(accuracy_tests, key=lambda test: abs(test.difference))
        sentences.append(
            f"No difference in accuracy is shown (the widest is {_effect(widest)}, for "
            f"{widest.group})."
        )
    return sentences


def _more_accurate_controls(study: Study, setting: str) -> str | None:
    """Name the controls that are shown to be more accurate than their baselines, on equal terms."""
    controls = [variant for variant in study.variants_in(setting) if variant.control]
    if study.easier_alone(setting):
        controls = [control for control in controls if not control.trains_alone]
    parts = [
        f"{test.group} ({_effect(test)} over {test.baseline})"
        for test in _accuracy_comparisons(study, controls)
        if test.finding is Finding.BETTER
    ]
    return f"More accurate, as a control: {'; '.join(parts)}." if parts else None


def _fairer_clause(study: Study, variant: Variant) -> str:
    """Say in what a fairer variant is better, and at what cost."""
    tests = _comparisons(study, variant, HEADLINE)
    gains = [_claim(test) for test in tests if test.finding is Finding.BETTER]
    losses = [_claim(test) for test in tests if test.finding is Finding.WORSE]
    text = f"{variant.name} is {_join(gains)}"
    if losses:
        text += f", but {_join(losses)}"
    accuracy = study.comparison(variant, _ACCURACY)
    if accuracy and not _is_shown(accuracy):
        text += f"; its gap in accuracy ({_effect(accuracy)}) may be chance"
    return text


def _outcome(study: Study, variant: Variant) -> str:
    """Give a variant's headline figures, in a clause that follows its name."""
    accuracy, worst, wait = (study.mean(variant, name) for name in COMPANIONS)
    shares = []
    for score in SCORES:
        if study.informative(variant, score).rounds:
            shares.append(
                f"{study.fair_rounds(variant, score)} informative rounds by {score.upper()}"
            )
    fairness = f"it is fair in {_join(shares)}" if shares else "fairness could not be measured"
    return (
        f"ends at {PERCENT.number(accuracy)}% accuracy (worst client {PERCENT.number(worst)}%, "
        f"longest wait {wait:.3g}); {fairness}"
    )


def _comparisons(study: Study, variant: Variant, metrics: Sequence[str]) -> list[Comparison]:
    tests = [study.comparison(variant, metric) for metric in metrics]
    return [test for test in tests if test is not None]


def _accuracy_comparisons(study: Study, variants: Sequence[Variant]) -> list[Comparison]:
    tests = [study.comparison(variant, _ACCURACY) for variant in variants]
    return [test for test in tests if test is not None]


def _paired_seeds(study: Study, variant: Variant) -> int:
    test = study.comparison(variant, _ACCURACY)
    return test.pairs if test else 0


def _fairness_was_compared(study: Study, variant: Variant) -> bool:
    return any(test.pairs for test in _comparisons(study, variant, INFORMATIVE_SHARES))


def _is_shown(test: Comparison) -> bool:
    return test.finding in (Finding.BETTER, Finding.WORSE)


def _claim(test: Comparison) -> str:
    """Word a difference that is shown, such as `more accurate`."""
    words = _WORDS[test.metric]
    return words.better if test.finding is Finding.BETTER else words.worse


def _effect(test: Comparison) -> str:
    """Return a difference with its unit, such as `+1.2 points`."""
    metric = METRICS[test.metric]
    unit = "points" if metric.unit == "%" else metric.unit
    return f"{metric.number(test.difference, signed=True)} {unit}"


def _named_gap(test: Comparison) -> str:
    """Return a difference with its figure's name, such as `DAF +1.2`."""
    metric = METRICS[test.metric]
    score = score_of(test.metric)
    name = score.upper() if score else metric.title.lower()
    return f"{name} {metric.number(test.difference, signed=True)}"


def _join(parts: list[str]) -> str:
    """Join phrases as `a, b and c`."""
    if len(parts) == 1:
        return parts[0]
    return f"{', '.join(parts[:-1])} and {parts[-1]}"
