"""This module words how variants compare with their baselines.

Only a paired, Holm-corrected result counts as shown: a `Finding` of better or worse. A primary
metric has its own sentences, and is left out of these.
"""

from collections.abc import Sequence
from typing import NamedTuple

from faircfl.core.wording import counted
from faircfl.report.links import first_few, joined
from faircfl.report.study import Study
from faircfl.report.study.columns import HEADLINE, INFORMATIVE, INFORMATIVE_SHARES
from faircfl.report.study.comparisons import MIN_SEEDS, Comparison, Finding
from faircfl.report.study.variants import Variant
from faircfl.report.verdict.effects import effect, is_shown, unproven, who_is_left_behind

_MOST_DESCRIBED = 3  # fairer variants that get a sentence each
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


def headline(study: Study, setting: str) -> str:
    """Sum up in a few sentences how a setting's contenders compare with their baselines."""
    compared = [each for each in study.ranked(setting) if each.baseline and not each.control]
    if not compared:
        return _headline_without_rivals(study, setting)
    tested = [variant for variant in compared if _paired_seeds(study, variant) >= MIN_SEEDS]
    if not tested:
        most = max(_paired_seeds(study, variant) for variant in compared)
        return (
            f"Too few seeds to tell: the variants share {counted(most, 'seed')} with their "
            f"baseline, and a verdict needs {MIN_SEEDS} or more."
        )
    sentences = _claims(study, tested)
    has_lone_baseline = any(each.baseline and each.baseline.trains_alone for each in tested)
    if has_lone_baseline and study.easier_alone(setting):
        sentences.append("But a lone client chooses among fewer labels; see the gain by joining.")
    if untested := len(compared) - len(tested):
        sentences.append(f"Too few seeds to judge {counted(untested, 'other variant')}.")
    if controls := _more_accurate_controls(study, setting):
        sentences.append(controls)
    return joined(sentences)


def _headline_without_rivals(study: Study, setting: str) -> str:
    name = study.subject(setting).name
    if any(variant.baseline for variant in study.variants_in(setting)):
        return _more_accurate_controls(study, setting) or f"Only controls are compared with {name}."
    return f"There is no baseline here to compare {name} with."


def _claims(study: Study, tested: list[Variant]) -> list[str]:
    """Say which of these variants are fairer than their baselines, then what the others show."""
    baselines = {variant.baseline.name for variant in tested if variant.baseline}
    baseline = baselines.pop() if len(baselines) == 1 else "its baseline"

    def has(variant: Variant, finding: Finding, metrics: Sequence[str]) -> bool:
        return any(test.finding is finding for test in _comparisons(study, variant, metrics))

    fairer = [variant for variant in tested if has(variant, Finding.BETTER, INFORMATIVE_SHARES)]
    if fairer:
        sentences = []
        for variant in fairer[:_MOST_DESCRIBED]:
            sentences += [f"{_fairer_clause(study, variant)}.", who_is_left_behind(study, variant)]
        sentences[0] = f"Against {baseline}, {sentences[0]}"
        if rest := len(fairer[_MOST_DESCRIBED:]):
            sentences.append(f"The table of differences has {rest} more that are fairer.")
    elif any(_fairness_was_compared(study, variant) for variant in tested):
        shares = [share for share in INFORMATIVE_SHARES if share != study.primary]
        scores = " or ".join(share.removesuffix(INFORMATIVE).upper() for share in shares)
        sentences = [f"Nothing here is shown to be fairer than {baseline} by {scores}."]
    else:
        sentences = ["Fairness could not be compared, for lack of informative rounds."]

    others = [variant for variant in tested if variant not in fairer]
    for opening, finding, metrics in _OTHER_CLAIMS:
        names = [variant.name for variant in others if has(variant, finding, metrics)]
        if names:
            sentences.append(f"{opening} than {baseline}: {first_few(names, 5, '; ')}.")

    accuracy_tests = _accuracy_comparisons(study, tested)
    if accuracy_tests and not fairer and not any(map(is_shown, accuracy_tests)):
        widest = max(accuracy_tests, key=lambda test: abs(test.difference))
        sentences.append(f"In accuracy, {unproven(study, widest)}")
    return sentences


def _more_accurate_controls(study: Study, setting: str) -> str | None:
    """Name the controls that are shown to be more accurate than their baselines, on equal terms."""
    controls = [variant for variant in study.variants_in(setting) if variant.control]
    if study.easier_alone(setting):
        controls = [control for control in controls if not control.trains_alone]
    parts = [
        f"{test.group} ({effect(study, test)} over {test.baseline})"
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
    for accuracy in _comparisons(study, variant, [_ACCURACY]):
        if not is_shown(accuracy):
            text += f"; its gap in accuracy ({effect(study, accuracy)}) may be chance"
    return text


def _comparisons(study: Study, variant: Variant, metrics: Sequence[str]) -> list[Comparison]:
    tests = [study.comparison(variant, metric) for metric in metrics if metric != study.primary]
    return [test for test in tests if test is not None]


def _accuracy_comparisons(study: Study, variants: Sequence[Variant]) -> list[Comparison]:
    return [test for variant in variants for test in _comparisons(study, variant, [_ACCURACY])]


def _paired_seeds(study: Study, variant: Variant) -> int:
    test = study.comparison(variant, _ACCURACY)
    return test.pairs if test else 0


def _fairness_was_compared(study: Study, variant: Variant) -> bool:
    return any(test.pairs for test in _comparisons(study, variant, INFORMATIVE_SHARES))


def _claim(test: Comparison) -> str:
    """Word a difference that is shown, such as `more accurate`."""
    words = _WORDS[test.metric]
    return words.better if test.finding is Finding.BETTER else words.worse


def _join(parts: list[str]) -> str:
    """Join phrases as `a, b and c`."""
    if len(parts) == 1:
        return parts[0]
    return f"{', '.join(parts[:-1])} and {parts[-1]}"
