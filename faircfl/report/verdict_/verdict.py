"""Says in plain words what a setting's runs show, and no more than they show."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath  # it knows both kinds of slash
from typing import Any

from faircfl.config.controls import CONTROLS
from faircfl.report.answers import Answer, answers
from faircfl.report.comparisons import BETTER, MIN_SEEDS, NO_SPREAD, TOO_FEW, UNCLEAR, WORSE
from faircfl.report.glossary import terms
from faircfl.report.groups import Group
from faircfl.report.metrics import COMPANIONS, FAIR_SHARES, HEADLINE, METRICS
from faircfl.report.study import Study
from fairness.metrics import PERCENT
from fairness.scores import SCORES

_WORDS = {
    "average_accuracy": ("more accurate", "less accurate"),
    "worst_client_accuracy": ("better for the worst client", "worse for the worst client"),
    "longest_wait": ("quicker to give every client a turn", "slower to give every client a turn"),
    "daf_informative": ("fairer by DAF", "less fair by DAF"),
    "dff_informative": ("fairer by DFF", "less fair by DFF"),
}


@dataclass(frozen=True)
class Verdict:
    """What one setting's runs show.

    Attributes:
        headline: how the contenders compare with their baselines.
        contenders, controls: a (name, text) for each.
        data: what the clients and tasks are.
        subject: the name of the most accurate contender, which `answers` describes.
        terms: what each method, selector and control does.
        mark: what must be said about test and validation data.
        cautions: what else a reader should know before trusting any of it.
    """

    headline: str
    contenders: list[tuple[str, str]]
    controls: list[tuple[str, str]]
    data: str = ""
    subject: str = ""
    answers: Sequence[Answer] = ()
    terms: Sequence[tuple[str, str]] = ()
    mark: str | None = None
    cautions: Sequence[str] = ()


def judge(study: Study, setting: str) -> Verdict:
    """The verdict on one setting. Only a paired, Holm-corrected result counts as shown."""
    groups, subject = study.groups_in(setting), study.subject(setting)
    compared = [group for group in groups if group.baseline and not group.control]
    return Verdict(
        headline=_headline(study, setting, compared),
        contenders=[(group.name, _against_baseline(study, group)) for group in compared],
        controls=[(group.name, _control(study, group)) for group in groups if group.control],
        data=_data(study, subject),
        subject=subject.name,
        answers=answers(study, subject),
        terms=terms(groups),
        mark=study.mark(setting),
        cautions=study.cautions(setting),
    )


def count(number: int, noun: str) -> str:
    """`1 seed`, `2 seeds`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _data(study: Study, group: Group) -> str:
    result = study.runs_of(group)[0].audit
    sizes = {"client": len(result.clients), "task": len(result.summary.temporal_accuracy)}
    parts = [
        count(size, noun) + (f" by {column}" if (column := group.keys.get(f"data.{noun}")) else "")
        for noun, size in sizes.items()
    ]
    source = [PureWindowsPath(path).name] if (path := group.keys.get("data.path")) else []
    return ", ".join([*source, *parts])


def _headline(study: Study, setting: str, compared: list[Group]) -> str:
    if not compared:
        advice = (
            _against_controls(study, setting) or "Only controls are compared with it here."
            if any(group.baseline for group in study.groups_in(setting))
            else "There is no baseline here to compare it with."
        )
        subject = study.subject(setting)
        return f"{subject.name} {_describe(study, subject)}. {advice}"
    tested = [group for group in compared if _pairs(study, group) >= MIN_SEEDS]
    if not tested:
        most = max(_pairs(study, group) for group in compared)
        return (
            f"Too few seeds to tell: the groups share {count(most, 'seed')} with their baseline, "
            f"and a verdict needs {MIN_SEEDS} or more."
        )
    baselines = {group.baseline.name for group in tested if group.baseline}
    versus = baselines.pop() if len(baselines) == 1 else "its baseline"
    fairer = [group for group in tested if _found(study, group, BETTER, FAIR_SHARES)]
    if fairer:
        sentences = [f"Against {versus}, {_fairer(study, fairer[0])}."]
        sentences += [f"{_fairer(study, group)}." for group in fairer[1:]]
    elif any(_pairs(study, group, share) for group in tested for share in FAIR_SHARES):
        sentences = [f"Nothing here is shown to be fairer than {versus} by DAF or DFF."]
    else:
        sentences = ["Fairness could not be compared, for lack of informative rounds."]
    for finding, metrics, lead in (
        (WORSE, FAIR_SHARES, "Less fair"),
        (BETTER, ("average_accuracy",), "More accurate"),
        (WORSE, ("average_accuracy",), "Less accurate"),
        (BETTER, ("worst_client_accuracy",), "Better for the worst client"),
        (WORSE, ("worst_client_accuracy",), "Worse for the worst client"),
    ):
        others = (group for group in tested if group not in fairer)
        if names := [group.name for group in others if _found(study, group, finding, metrics)]:
            sentences.append(f"{lead} than {versus}: {'; '.join(names)}.")
    findings = ((group, finding) for group in tested for finding in (BETTER, WORSE))
    if not fairer and not any(_found(study, *each, ("average_accuracy",)) for each in findings):
        gaps = [row for group in tested if (row := study.comparison(group, "average_accuracy"))]
        widest = max(gaps, key=lambda row: abs(row["difference"]))
        sentences.append(
            f"No difference in accuracy is shown (the widest is {_effect(widest)}, for "
            f"{widest['group']})."
        )
    lone_baseline = any(group.baseline and group.baseline.trains_alone for group in tested)
    if lone_baseline and study.easier_alone(setting):
        sentences.append("But a lone client chooses among fewer labels; see the gain by joining.")
    if untested := len(compared) - len(tested):
        sentences.append(f"Too few seeds to judge {count(untested, 'other group')}.")
    return " ".join(filter(None, [*sentences, _against_controls(study, setting)]))


def _against_controls(study: Study, setting: str) -> str:
    """The controls that are shown to be more accurate than their baselines."""
    groups, unequal = study.groups_in(setting), study.easier_alone(setting)
    controls = (each for each in groups if each.control and not (unequal and each.trains_alone))
    rows = (study.comparison(group, "average_accuracy") for group in controls)
    better = [row for row in rows if row and row["finding"] == BETTER]
    parts = [f"{row['group']} ({_effect(row)} over {row['baseline']})" for row in better]
    return f"More accurate, as a control: {'; '.join(parts)}." if parts else ""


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
        return "It is compared with nothing here."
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
        if parts := [_gap(row) for row in rows if row["finding"] == finding and row["pairs"]]:
            sentences.append(f"{lead}: {', '.join(parts)}.")
    return " ".join(sentences)


def _control(study: Study, group: Group) -> str:
    if group.control == "frozen":
        return (
            f"It never learns, and {_describe(study, group)}. That fairness is empty: DAF and "
            "DFF compare changes between clients, and nothing changes except when a task does."
        )
    purpose = CONTROLS[group.control].purpose if group.control in CONTROLS else "is a control"
    if group.trains_alone and study.easier_alone(group.setting):
        purpose += ", which then chooses among fewer labels"
    return f"It {purpose}. {_against_baseline(study, group)}"


def _describe(study: Study, group: Group) -> str:
    accuracy, worst, wait = (study.mean(group, name) for name in COMPANIONS)
    counts = {score.upper(): study.informative(group, score) for score in SCORES}
    scores = [f"{own} informative rounds by {name}" for name, own in counts.items() if own.rounds]
    fairness = f"it is fair in {_join(scores)}" if scores else "fairness could not be measured"
    return (
        f"ends at {PERCENT.number(accuracy)}% accuracy (worst client {PERCENT.number(worst)}%, "
        f"longest wait {wait:.3g}); {fairness}"
    )


def _pairs(study: Study, group: Group, metric: str = "average_accuracy") -> int:
    row = study.comparison(group, metric)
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
    name = row["metric"][:3].upper() if row["metric"] in FAIR_SHARES else metric.title.lower()
    return f"{name} {metric.number(row['difference'], signed=True)}"


def _join(parts: list[str]) -> str:
    return " and ".join([", ".join(parts[:-1]), parts[-1]] if len(parts) > 2 else parts)
