"""This module words what a reader should know of some runs before trusting their figures."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from faircfl.report.study.run import ScoredRun
from faircfl.report.study.variants import Variant
from fairness.doubts import Doubt

# Budgets this close count as equal: with churn, a few turns more or fewer are chance.
BUDGET_TOLERANCE = 1.05


def caveat_of_runs(runs: Sequence[ScoredRun]) -> str | None:
    """Return what every table of these runs must say; None if they used unseen test data."""
    by_caveat: dict[str, list[Variant]] = {}
    for run in runs:
        if run.results.caveat:
            by_caveat.setdefault(run.results.caveat, []).append(run.variant)
    all_variants = {run.variant for run in runs}
    several_settings = len({variant.setting for variant in all_variants}) > 1

    def name(variant: Variant) -> str:
        return f"{variant.name} on {variant.setting}" if several_settings else variant.name

    sentences = []
    for caveat, variants in by_caveat.items():
        if set(variants) == all_variants:
            sentences.append(f"{caveat}.")
        else:
            sentences.append(f"{caveat}: {'; '.join(map(name, dict.fromkeys(variants)))}.")
    return " ".join(sentences) or None


def cautions_of(runs: Sequence[ScoredRun]) -> list[str]:
    """Say where one setting's runs had unequal terms, then give each kind of warning once."""
    by_kind: dict[str, list[tuple[ScoredRun, str]]] = {}
    for run in runs:
        for kind, text in run.results.warnings.items():
            # A control that is not meant to learn needs no warning that it did not.
            if kind == Doubt.NOT_ABOVE_CONSTANT and run.variant.is_trivial:
                continue
            by_kind.setdefault(kind, []).append((run, text))
    unequal_terms = [text for text in (_unequal_budgets(runs), easier_alone(runs)) if text]
    return unequal_terms + [_merge_warnings(found, len(runs)) for found in by_kind.values()]


def easier_alone(runs: Sequence[ScoredRun]) -> str | None:
    """Return a caution if training alone is the easier test in these runs, or else None.

    It is easier where a shared model wrongly answered labels that the client has never met, which
    a lone client cannot do.
    """
    if not any(run.variant.trains_alone for run in runs):
        return None
    if not any(map(_loses_to_others_labels, runs)):
        return None
    return (
        "A client that trains alone chooses among its own labels only, which is easier than among "
        "all of the federation's. Only the gain by joining compares the two on equal terms."
    )


def _loses_to_others_labels(run: ScoredRun) -> bool:
    counts = run.results.own_label_counts
    return counts is not None and not counts["correct"].equals(run.audit.final["correct"])


def _merge_warnings(warnings: list[tuple[ScoredRun, str]], run_count: int) -> str:
    """Word one kind of warning once, with the first run that has it unless all say the same."""
    first_run, first_text = warnings[0]
    if len(warnings) == run_count and all(text == first_text for _, text in warnings):
        return first_text
    if len(warnings) == 1:
        return f"{first_run.name}: {first_text}"
    return (
        f"In {len(warnings)} of {run_count} runs, such as {first_run.variant.name} with seed "
        f"{first_run.seed}: {first_text}"
    )


def _unequal_budgets(runs: Sequence[ScoredRun]) -> str | None:
    """Return a caution if the variants that learn had unlike numbers of steps or batch sizes."""
    steps: dict[Variant, list[float]] = {}
    for run in runs:
        if not run.variant.is_trivial:
            steps.setdefault(run.variant, []).append(run.metrics["steps"])
    means = {variant: fmean(values) for variant, values in steps.items()}
    known = {variant: mean for variant, mean in means.items() if not np.isnan(mean)}
    if not known:
        return None
    batch_sizes = {variant.get("method.batch_size") for variant in known}
    steps_are_alike = max(known.values()) <= BUDGET_TOLERANCE * min(known.values())
    if steps_are_alike and len(batch_sizes) == 1 and len(known) == len(means):
        return None

    names_by_budget: dict[str, list[str]] = {}
    for variant, mean in means.items():
        if variant not in known:
            budget = "no set number"
        elif len(batch_sizes) > 1:
            budget = f"{mean:,.0f} of {variant.get('method.batch_size')} samples"
        else:
            budget = f"{mean:,.0f}"
        name = f"({variant.name})" if "," in variant.name else variant.name
        names_by_budget.setdefault(budget, []).append(name)
    parts = [f"{budget} for {', '.join(names)}" for budget, names in names_by_budget.items()]
    return f"The step budgets are unequal. Training steps in a run: {'; '.join(parts)}."
