"""A reader's first questions about one variant, answered without the thesis' terms."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from continual.data.names import listed
from faircfl.report.comparisons import ALPHA
from faircfl.report.groups import Group
from faircfl.report.study import Study
from fairness.bins import DETECTION_METRICS
from fairness.metrics import PERCENT
from fairness.scores import SCORES
from fairness.whole_log import LEAST_LEAD
from fairness.wording import gap_detail, gap_headline, noise


class Answer(NamedTuple):
    """A topic, the answer in one sentence, and its evidence."""

    topic: str
    lead: str
    detail: str


def answers(study: Study, group: Group) -> list[Answer]:
    """Accuracy, who is served worst, who gains, groups of people, and fair rounds."""
    clients = study.client_table(group)
    found = [
        _accuracy(study, group),
        _served_worst(study, group, clients),
        _gain(study, group, clients),
        _groups(study, group),
        _fair_rounds(study, group),
    ]
    return [answer for answer in found if answer]


def interval(low: float, high: float, signed: bool = False) -> str:
    return f"{PERCENT.number(low, signed)} to {PERCENT.number(high, signed)}"


def _accuracy(study: Study, group: Group) -> Answer:
    accuracy, constant = (study.mean(group, f"{n}_accuracy") for n in ("average", "constant"))
    rival = f"the {PERCENT.number(constant)}% that always giving the same answer scores"
    versus = "against" if accuracy >= constant + LEAST_LEAD else "not a point above"
    detail = "It is the mean over clients and their tasks."
    if positive := study.runs_of(group)[0].results.positive:
        found, precision, auroc = (study.mean(group, name) for name in DETECTION_METRICS)
        detail += f" The model finds {PERCENT.number(found)}% of the label {positive!r}"
        if not np.isnan(precision):
            detail += f", and is right {PERCENT.number(precision)}% of the times that it says so"
        detail += f" (AUROC {study.metrics['auroc'].number(auroc)}, where 0.5 is chance)."
    beside = "" if np.isnan(constant) else f", {versus} {rival}"
    return Answer("Accuracy", f"{PERCENT.number(accuracy)}%{beside}.", detail)


def _served_worst(study: Study, group: Group, clients: pd.DataFrame) -> Answer | None:
    if len(clients) < 2:
        return None
    if np.ptp(clients["accuracy"]) == 0:
        return Answer("Served worst", "Nobody: all clients have the same accuracy.", "")
    worst = clients.iloc[0]
    lead = (
        f"{worst.name}{_of_seed(study, group)}, at {PERCENT.number(worst['accuracy'])}%: "
        f"{PERCENT.number(-worst['lead'])} points under the others, "
        f"{noise(worst['lead_is_clear'])}."
    )
    detail = f"Its 95% interval is {interval(worst['accuracy_low'], worst['accuracy_high'])}."
    behind = clients.iloc[1:].query("lead_is_clear and lead < 0").index
    if len(behind):
        detail += f" Others that are clearly under the rest: {listed(behind, 5)}."
    if _of_seed(study, group):
        detail += " Each seed deals new clients, so only one seed's are named."
    return Answer("Served worst", lead, detail)


def _gain(study: Study, group: Group, clients: pd.DataFrame) -> Answer | None:
    if len(clients) < 2 or group.trains_alone:
        return None
    gain = study.mean_gain(group)
    if not gain.pairs:
        advice = "That needs the same run with control=alone, on the same seed, in this report."
        if any(run.stored and not run.results.final.own for run in study.runs_of(group)):
            advice = (
                "Runs of format 1 lack the counts for it. Run this again, and control=alone too."
            )
        return Answer("Gain by joining", "Not measured.", advice)
    lead = (
        f"The mean client {'gains' if gain.mean >= 0 else 'loses'} "
        f"{PERCENT.number(abs(gain.mean))} points against training alone, {noise(gain.p < ALPHA)}."
    )
    gains = clients.dropna(subset="gain").sort_values("gain", kind="stable")
    clear = gains[gains["gain_is_clear"]]["gain"]
    sides = {"Gain beyond noise": clear[clear > 0][::-1], "Lose beyond noise": clear[clear < 0]}
    detail = (
        f"The 95% interval is {interval(gain.low, gain.high, signed=True)}. Of {len(gains):,} "
        f"clients{_of_seed(study, group)}, {(gains['gain'] > 0).sum():,} gain and "
        f"{(gains['gain'] < 0).sum():,} lose."
    )
    for side, own in sides.items():
        names = (f"{client} ({PERCENT.number(value, True)})" for client, value in own.items())
        detail += f" {side}: {listed(names, 4) or 'none'}."
    return Answer("Gain by joining", lead, detail)


def _of_seed(study: Study, group: Group) -> str:
    shown = study.runs_with_the_same_clients(group)
    return f" of seed {shown[0].seed}" if len(shown) < len(study.runs_of(group)) else ""


def _groups(study: Study, group: Group) -> Answer | None:
    if (found := study.group_gaps(group)) is None:
        return None
    topic = f"Gap by {group.keys.get('data.group', 'group')}"
    return Answer(topic, gap_headline(found.gap), gap_detail(found.gap, found.counts))


def _fair_rounds(study: Study, group: Group) -> Answer:
    counts = {score: study.informative(group, score) for score in SCORES}
    lead = [f"{own} by {score.upper()}" for score, own in counts.items() if own.rounds]
    sentences = [f"{' and '.join(lead)}."] if lead else []
    sentences += study.unmeasured(group, SCORES)
    detail = (
        "A round is fair by DAF (delta accuracy fairness) if clients that took part alike saw "
        "their accuracy change alike, and by DFF (delta forgetting fairness) if they have "
        "forgotten equally much: lost the same share of their accuracy on earlier tasks. Only "
        "informative rounds count, in which results changed and differed between clients."
    )
    for other in study.groups_in(group.setting):
        frozen = [study.informative(other, score) for score in SCORES]
        if other.control == "frozen" and other is not group and all(n.rounds for n in frozen):
            scores = " and ".join(map(str, frozen))
            detail += f" They prove little alone: a model that never learns gets {scores}."
            break
    return Answer("Fair rounds", " ".join(sentences), detail)
