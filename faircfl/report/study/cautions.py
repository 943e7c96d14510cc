"""What a reader should know of one setting before trusting its figures."""

from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from faircfl.report.groups import TRIVIAL_METHODS, Group

if TYPE_CHECKING:
    from faircfl.report.study import Run

# Budgets this close count as equal: with churn, a few turns more or fewer are chance.
BUDGET_TOLERANCE = 1.05


def mark_of_runs(runs: Sequence["Run"]) -> str | None:
    """What every table and export of these runs must say; None if they used unseen test data."""
    marked: dict[str, dict[Group, None]] = {}
    for run in runs:
        if run.results.mark:
            marked.setdefault(run.results.mark, {})[run.group] = None
    groups = {run.group for run in runs}
    several = len({group.setting for group in groups}) > 1
    sentences = []
    for mark, some in marked.items():
        names = (f"{each.name} on {each.setting}" if several else each.name for each in some)
        sentences.append(f"{mark}." if len(some) == len(groups) else f"{mark}: {'; '.join(names)}.")
    return " ".join(sentences) or None


def cautions_of(runs: Sequence["Run"]) -> list[str]:
    """Unequal terms, then each kind of warning once, with the first run that shows it."""
    kinds: dict[str, list[tuple[Run, str]]] = {}
    for run in runs:
        for kind, text in run.results.warnings.items():
            # A control that is not meant to learn needs no warning that it did not.
            if not (kind == "constant" and _is_trivial(run.group)):
                kinds.setdefault(kind, []).append((run, text))
    unequal = [*_budgets(runs), *filter(None, [easier_alone(runs)])]
    return [*unequal, *(_once(found, len(runs)) for found in kinds.values())]


def easier_alone(runs: Sequence["Run"]) -> str | None:
    """None unless clients trained alone, and a shared model lost answers to others' labels."""
    if not any(run.group.trains_alone for run in runs):
        return None
    own = ((run.results.own_label_counts, run.audit.final) for run in runs)
    if all(counts is None or counts["correct"].equals(final["correct"]) for counts, final in own):
        return None
    return (
        "A client that trains alone chooses among its own labels only, which is easier than among "
        "all of the federation's. Only the gain by joining compares the two on equal terms."
    )


def _once(found: list[tuple["Run", str]], runs: int) -> str:
    run, text = found[0]
    if len(found) == runs and {each for _, each in found} == {text}:
        return text
    if len(found) == 1:
        return f"{run.name}: {text}"
    return f"In {len(found)} of {runs} runs, such as {run.group.name} with seed {run.seed}: {text}"


def _budgets(runs: Sequence["Run"]) -> list[str]:
    steps: dict[Group, list[float]] = {}
    for run in runs:
        if not _is_trivial(run.group):
            steps.setdefault(run.group, []).append(run.metrics["steps"])
    means = {group: fmean(own) for group, own in steps.items()}
    counted = {group: mean for group, mean in means.items() if not np.isnan(mean)}
    if not counted:
        return []
    batches = {group.get("method.batch_size") for group in counted}
    if (
        max(counted.values()) <= BUDGET_TOLERANCE * min(counted.values())
        and len(batches) == 1
        and len(counted) == len(means)
    ):
        return []
    budgets: dict[str, list[str]] = {}
    for group, mean in means.items():
        batch = f" of {group.get('method.batch_size')} samples" if len(batches) > 1 else ""
        budget = f"{mean:,.0f}{batch}" if group in counted else "no set number"
        name = f"({group.name})" if "," in group.name else group.name
        budgets.setdefault(budget, []).append(name)
    parts = (f"{budget} for {', '.join(names)}" for budget, names in budgets.items())
    return [f"The step budgets are unequal. Training steps in a run: {'; '.join(parts)}."]


def _is_trivial(group: Group) -> bool:
    return group.get("method.name") in TRIVIAL_METHODS
