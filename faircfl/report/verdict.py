"""Says in plain words what a setting's runs show, and no more than they show."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from faircfl.report.comparisons import BETTER, MIN_SEEDS, NO_SPREAD, TOO_FEW, UNCLEAR, WORSE
from faircfl.report.groups import Group
from faircfl.report.metrics import HEADLINE, METRICS, SCORES
from faircfl.report.study import Study
from fairness.statistics import mean_and_sd

_WORDS = {
    "average_accuracy": ("more accurate", "less accurate"),
    "worst_client_accuracy": ("better for the worst client", "worse for the worst client"),
    "longest_wait": ("quicker to give every client a turn", "slower to give every client a turn"),
    "daf": ("fairer by DAF", "less fair by DAF"),
    "dff": ("fairer by DFF", "less fair by DFF"),
}
_CONTROLS = {
    "no_replay": "trains without replay",
    "no_consistency": "trains without the consistency losses",
    "round_robin": "lets clients take turns, whatever their results",
    "everyone": "trains every client in every round",
    "alone": "trains each client by itself",
    "joint": "trains on all data at once, as a ceiling",
}


@dataclass(frozen=True)
class Verdict:
    """One or two sentences, then a (name, text) for each contender and each control."""

    headline: str
    contenders: list[tuple[str, str]]
    controls: list[tuple[str, str]]


def judge(study: Study, setting: str) -> Verdict:
    """The verdict on one setting. Only a paired, Holm-corrected result counts as shown."""
    groups = study.groups_in(setting)
    contenders = [group for group in groups if not group.control]
    return Verdict(
        headline=_headline(study, groups),
        contenders=[
            (group.name, _against_baseline(study, group)) for group in contenders if group.baseline
        ],
        controls=[(group.name, _control(study, group)) for group in groups if group.control],
    )


def count(number: int, noun: str) -> str:
    """`1 seed`, `2 seeds`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _headline(study: Study, groups: list[Group]) -> str:
    compared = [group for group in groups if group.baseline and not group.control]
    if not compared:
        advice = (
            "Only controls are compared with it here."
            if any(group.baseline for group in groups)
            else "There is no baseline here to compare it with."
        )
        return f"{groups[0].name} {_describe(study, groups[0])}. {advice}"
    tested = [group for group in compared if _pairs(study, group) >= MIN_SEEDS]
    if not tested:
        most = max(_pairs(study, group) for group in compared)
        return (
            f"Too few seeds to tell: the groups share {count(most, 'seed')} with their baseline, "
            f"and a verdict needs {MIN_SEEDS} or more."
        )
    baselines = {group.baseline.name for group in tested if group.baseline}
    versus = baselines.pop() if len(baselines) == 1 else "its baseline"
    fairer = [group for group in tested if _found(study, group, BETTER, SCORES)]
    if fairer:
        sentences = [f"Against {versus}, {_fairer(study, fairer[0])}."]
        sentences += [f"{_fairer(study, group)}." for group in fairer[1:]]
    elif any(study.comparison(group, score) for group in tested for score in SCORES):
        sentences = [f"Nothing here is shown to be fairer than {versus} by DAF or DFF."]
    else:
        sentences = ["No pair of clients was judged, so fairness is not scored."]
    for finding, metrics, lead in (
        (WORSE, SCORES, "Less fair"),
        (BETTER, ("average_accuracy",), "More accurate"),
        (WORSE, ("average_accuracy",), "Less accurate"),
    ):
        others = (group for group in tested if group not in fairer)
        if names := [group.name for group in others if _found(study, group, finding, metrics)]:
            sentences.append(f"{lead} than {versus}: {'; '.join(names)}.")
    if untested := len(compared) - len(tested):
        sentences.append(f"Too few seeds to judge {count(untested, 'other group')}.")
    return " ".join(sentences)


def _fairer(study: Study, group: Group) -> str:
    gains, losses = (_found(study, group, finding, HEADLINE) for finding in (BETTER, WORSE))
    text = f"{group.name} is {_join([_WORDS[metric][0] for metric in gains])}"
    if losses:
        text += f", but {_join([_WORDS[metric][1] for metric in losses])}"
    accuracy = study.comparison(group, "average_accuracy")
    if accuracy and "average_accuracy" not in gains + losses:
        text += f"; its gap in accuracy ({_effect(accuracy)}) may be chance"
    return text


def _against_baseline(study: Study, group: Group) -> str:
    if group.baseline is None:
        return "It has no baseline here."
    pairs = _pairs(study, group)
    opening = f"Against {group.baseline.name}, over {count(pairs, 'paired seed')}"
    rows = [row for metric in HEADLINE if (row := study.comparison(group, metric))]
    if pairs < MIN_SEEDS:
        return f"{opening}: too few seeds to tell a difference from chance."
    shown = [
        f"{_WORDS[row['metric']][row['finding'] == WORSE]} ({_effect(row)})"
        for row in rows
        if row["finding"] in (BETTER, WORSE)
    ]
    sentences = [f"{opening}: {_join(shown) if shown else 'no difference is shown'}."]
    for finding, lead in (
        (UNCLEAR, "May be chance"),
        (NO_SPREAD, "The same gap in every seed, so untested"),
        (TOO_FEW, "Defined in too few seeds"),
    ):
        if parts := [_gap(row) for row in rows if row["finding"] == finding]:
            sentences.append(f"{lead}: {', '.join(parts)}.")
    return " ".join(sentences)


def _control(study: Study, group: Group) -> str:
    if group.control == "frozen":
        return (
            f"It never learns, and {_describe(study, group)}. That fairness is empty: DAF and "
            "DFF compare changes between clients, and nothing changes except when a task does."
        )
    purpose = _CONTROLS.get(group.control or "", "is a control")
    return f"It {purpose}. {_against_baseline(study, group)}"


def _describe(study: Study, group: Group) -> str:
    means = {name: mean_and_sd(study.values(group, name))[0] for name in HEADLINE}
    shown = {name: METRICS[name].number(value) for name, value in means.items()}
    scores = [f"{shown[name]}% by {name.upper()}" for name in SCORES if not np.isnan(means[name])]
    fairness = f"its share of fair rounds is {_join(scores)}" if scores else "no pair was judged"
    return (
        f"ends at {shown['average_accuracy']}% accuracy (worst client "
        f"{shown['worst_client_accuracy']}%, longest wait {means['longest_wait']:.3g}); {fairness}"
    )


def _pairs(study: Study, group: Group) -> int:
    row = study.comparison(group, "average_accuracy")
    return int(row["pairs"]) if row else 0


def _found(study: Study, group: Group, finding: str, metrics: tuple[str, ...]) -> list[str]:
    rows = (study.comparison(group, metric) for metric in metrics)
    return [row["metric"] for row in rows if row and row["finding"] == finding]


def _effect(row: dict[str, Any]) -> str:
    metric = METRICS[row["metric"]]
    unit = "points" if metric.unit == "%" else metric.unit
    return f"{metric.number(row['difference'], signed=True)} {unit}"


def _gap(row: dict[str, Any]) -> str:
    metric = METRICS[row["metric"]]
    name = row["metric"].upper() if row["metric"] in SCORES else metric.title.lower()
    return f"{name} {metric.number(row['difference'], signed=True)}"


def _join(parts: list[str]) -> str:
    return " and ".join([", ".join(parts[:-1]), parts[-1]] if len(parts) > 2 else parts)
