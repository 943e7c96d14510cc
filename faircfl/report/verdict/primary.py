"""This module words what the primary metric shows, with which the verdict then opens."""

from faircfl.core.wording import counted
from faircfl.report.links import first_few, joined
from faircfl.report.study import Study
from faircfl.report.study.columns import is_share_of_rounds
from faircfl.report.study.comparisons import Comparison, Finding
from faircfl.report.study.variants import Variant
from faircfl.report.verdict.effects import effect, is_shown, unproven, who_is_left_behind
from faircfl.report.wording import p_value

_MOST_NAMED = 4


def primary_claim(study: Study, setting: str) -> str:
    """Say which variants are better or worse than their baselines on the primary metric.

    Controls are named only where no contender has a baseline.
    """
    name = study.primary or ""
    tests = {
        variant: test
        for variant in study.ranked(setting)
        if (test := study.comparison(variant, name)) and test.pairs
    }
    tests = {variant: test for variant, test in tests.items() if not variant.control} or tests
    sentences = [_level(study, study.subject(setting), name)]
    for finding in (Finding.BETTER, Finding.WORSE):
        found = [test for test in tests.values() if test.finding is finding]
        if found:
            sentences.append(_shown(study, found))
    if unclear := [test for test in tests.values() if not is_shown(test)]:
        sentences.append(unproven(study, max(unclear, key=lambda test: abs(test.difference))))
        if len(unclear) > 1:
            sentences.append(f"Nor is anything shown of {counted(len(unclear) - 1, 'other')}.")
    if not tests:
        sentences.append("Nothing here can be compared with it.")
    if is_share_of_rounds(name):
        fairer = [variant for variant, test in tests.items() if test.finding is Finding.BETTER]
        for variant in dict.fromkeys([study.subject(setting), *fairer[:_MOST_NAMED]]):
            sentences.append(who_is_left_behind(study, variant))
    return joined(sentences)


def _level(study: Study, subject: Variant, name: str) -> str:
    metric = study.metrics[name]
    unit = metric.unit if metric.unit in ("", "%") else f" {metric.unit}"
    return f"{metric.title}: {metric.number(study.mean(subject, name))}{unit} under {subject.name}."


def _shown(study: Study, tests: list[Comparison]) -> str:
    """List comparisons that have the same finding, such as `Better than random: debt (...).`"""
    baselines = {test.baseline for test in tests}
    baseline = baselines.pop() if len(baselines) == 1 else "its baseline"
    names = [f"{test.group} ({effect(study, test)}, {p_value(test.p_holm)})" for test in tests]
    return f"{tests[0].finding.capitalize()} than {baseline}: {first_few(names, _MOST_NAMED)}."
