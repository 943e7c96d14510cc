"""This module answers a reader's first questions about one variant, without the thesis' terms."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from faircfl.report.links import (
    ClientLink,
    Linked,
    client_link,
    first_few,
    joined,
    names_left_behind,
)
from faircfl.report.study import Study
from faircfl.report.study.comparisons import ALPHA, Finding
from faircfl.report.study.privacy_costs import MEAN, WORST, Cost, privacy_costs
from faircfl.report.study.variants import Variant
from faircfl.report.wording import interval
from fairness.doubts import LEAST_LEAD
from fairness.metrics import PERCENT
from fairness.scores import SCORES
from fairness.wording import gap_detail, gap_headline, noise_clause
from server_app.results.run_results import SHARED_MODEL_ONLY


class Answer(NamedTuple):
    """An answer has a `topic`, a `lead` of about one sentence, and its evidence as `detail`."""

    topic: str
    lead: str
    detail: str


def answers(study: Study, variant: Variant) -> list[Answer]:
    """Return those answers that apply, on accuracy, harm, clients, groups, rounds and privacy."""
    candidates = [
        _accuracy(study, variant),
        _harm(study, variant),
        _served_worst(study, variant),
        _gain(study, variant),
        _gap_between_groups(study, variant),
        _fair_rounds(study, variant),
        _privacy(study, variant),
        _cost_of_privacy(study, variant),
    ]
    return [answer for answer in candidates if answer is not None]


def _accuracy(study: Study, variant: Variant) -> Answer:
    """Say how accurate the model is beside a constant answer, and how it finds a positive label."""
    accuracy = study.mean(variant, "average_accuracy")
    constant = study.mean(variant, "constant_accuracy")
    lead = f"{PERCENT.number(accuracy)}%"
    detail = "It is the mean over clients and their tasks."
    if bounds := study.noise_interval(variant, "average_accuracy"):
        lead += f" ({interval(*bounds)})"
        detail += f" {SHARED_MODEL_ONLY}. The range is a 95% interval for that noise."
    if not np.isnan(constant):
        versus = "against" if accuracy >= constant + LEAST_LEAD else "not a point above"
        lead += (
            f", {versus} the {PERCENT.number(constant)}% that always giving the same answer scores"
        )
    positive = study.runs_of(variant)[0].results.positive
    sensitivity = study.mean(variant, "sensitivity")  # privacy noise can leave it undefined
    if positive and not np.isnan(sensitivity):
        precision = study.mean(variant, "precision")
        auroc = study.mean(variant, "auroc")
        detail += f" The model finds {PERCENT.number(sensitivity)}% of the label {positive!r}"
        if not np.isnan(precision):
            detail += f", and is right {PERCENT.number(precision)}% of the times that it says so"
        detail += f" (AUROC {study.metrics['auroc'].number(auroc)}, where 0.5 is chance)."
    return Answer("Accuracy", f"{lead}.", detail)


def _harm(study: Study, variant: Variant) -> Answer | None:
    """Name the clients that were flagged as harming the others, if any were."""
    harms = study.client_table(variant)["harm"].dropna()
    if harms.empty:
        return None
    reasons = " ".join(f"{client}: {harm}." for client, harm in harms.head(5).items())
    lead = Linked(_list_clients(study, variant, harms.index), f"{_of_seed(study, variant)}.")
    return Answer("Harms the others", lead, f"{reasons} A flagged client is given less weight.")


def _served_worst(study: Study, variant: Variant) -> Answer | None:
    """Name the least accurate client, and any others that are clearly under the rest."""
    clients = study.client_table(variant)
    if len(clients) < 2:
        return None
    if study.only_seed_shown(variant) is not None:
        return _served_worst_in_each_seed(study, variant)
    if np.ptp(clients["accuracy"]) == 0:
        return Answer("Served worst", "Nobody: all clients have the same accuracy.", "")
    worst = clients.iloc[0]
    lead = Linked(
        client_link(study, variant, str(worst.name)),
        f", at {PERCENT.number(worst['accuracy'])}%: {PERCENT.number(-worst['lead'])} points under "
        f"the others, {noise_clause(worst['lead_is_clear'])}.",
    )
    details = [f"Its 95% interval is {interval(worst['accuracy_low'], worst['accuracy_high'])}."]
    behind = clients.iloc[1:].query("lead_is_clear and lead < 0").index
    if len(behind):
        names = _list_clients(study, variant, behind)
        details.append(Linked("Others that are clearly under the rest: ", names, "."))
    in_tables = PERCENT.number(study.mean(variant, "worst_client_accuracy"))
    if in_tables != PERCENT.number(worst["accuracy"]):
        details.append(f"The tables take each seed's own worst client, and so give {in_tables}%.")
    return Answer("Served worst", lead, joined(details))


def _served_worst_in_each_seed(study: Study, variant: Variant) -> Answer:
    """Give the worst client as a mean over the seeds, as the accuracy is, and name each seed's."""
    worst = study.mean(variant, "worst_client_accuracy")
    shortfall = study.mean(variant, "average_accuracy") - worst
    lead = (
        f"A seed's worst client has {PERCENT.number(worst)}% on average: "
        f"{PERCENT.number(shortfall)} points under the mean client."
    )
    names = []
    for run in sorted(study.runs_of(variant), key=lambda run: run.metrics["worst_client_accuracy"]):
        accuracy = run.audit.clients["average_accuracy"]
        link = ClientLink(str(accuracy.idxmin()), run.name)
        names.append(Linked(link, f" of seed {run.seed} ({PERCENT.number(accuracy.min())}%)"))
    detail = Linked("Each seed deals new clients. Their worst: ", first_few(names, 5), ".")
    return Answer("Served worst", lead, detail)


def _list_clients(study: Study, variant: Variant, clients: Iterable[str]) -> Linked:
    return first_few([client_link(study, variant, client) for client in clients], 5)


def _gain(study: Study, variant: Variant) -> Answer | None:
    """Say who gains and who loses by joining the federation, or what it takes to find out."""
    clients = study.client_table(variant)
    if len(clients) < 2 or variant.trains_alone:
        return None
    mean = study.mean_gain(variant)
    if not mean.pairs:
        return Answer("Gain by joining", "Not measured.", _how_to_measure_gain(study, variant))
    lead = (
        f"The mean client {'gains' if mean.mean >= 0 else 'loses'} "
        f"{PERCENT.number(abs(mean.mean))} points against training alone, "
        f"{noise_clause(mean.p < ALPHA)}."
    )
    measured = clients.dropna(subset="gain").sort_values("gain", kind="stable")
    gains = measured["gain"]
    clear = gains[measured["gain_is_clear"]]
    detail = Linked(
        f"The 95% interval is {interval(mean.low, mean.high, signed=True)}. Of {len(gains):,} "
        f"clients{_of_seed(study, variant)}, {(gains > 0).sum():,} gain and "
        f"{(gains < 0).sum():,} lose. Gain beyond noise: ",
        _list_gains(study, variant, clear[clear > 0][::-1]),
        ". Lose beyond noise: ",
        _list_gains(study, variant, clear[clear < 0]),
        ".",
    )
    return Answer("Gain by joining", lead, detail)


def _how_to_measure_gain(study: Study, variant: Variant) -> str:
    if study.is_noisy(variant):
        return "Private sites do not send the counts for it. Each has it from faircfl site report."
    if any(run.stored and not run.results.final.own for run in study.runs_of(variant)):
        return "Runs of format 1 lack the counts for it. Run this again, and control=alone too."
    return "That needs the same run with control=alone, on the same seed, in this report."


def _list_gains(study: Study, variant: Variant, gains: "pd.Series[float]") -> str:
    names = [
        Linked(client_link(study, variant, str(client)), f" ({PERCENT.number(gain, signed=True)})")
        for client, gain in gains.items()
    ]
    return first_few(names, 4) or "none"


def _of_seed(study: Study, variant: Variant) -> str:
    """Return ` of seed N` if only one seed's clients are named, or else nothing."""
    seed = study.only_seed_shown(variant)
    return "" if seed is None else f" of seed {seed}"


def _gap_between_groups(study: Study, variant: Variant) -> Answer | None:
    gaps = study.group_gaps(variant)
    if gaps is None:
        return None
    topic = f"Gap by {variant.keys.get('data.group', 'group')}"
    return Answer(topic, gap_headline(gaps.gap), gap_detail(gaps.gap, gaps.counts))


def _fair_rounds(study: Study, variant: Variant) -> Answer:
    """Count the fair informative rounds, and name the clients that were left behind."""
    shares = []
    for score in SCORES:
        if study.informative(variant, score).rounds:
            shares.append(f"{study.fair_rounds(variant, score)} by {score.upper()}")
    sentences = [f"{' and '.join(shares)}."] if shares else []
    sentences += study.unmeasured(variant, SCORES)
    if cases := study.left_behind(variant):
        sentences.append(Linked("Left behind: ", names_left_behind(cases, 5), "."))
    elif not np.isnan(study.mean(variant, "clients_left_behind")):
        sentences.append("Nobody was left behind.")
    detail = (
        "A round is fair if most clients that took part alike saw their accuracy change alike "
        "(DAF), or have forgotten equally much (DFF). A client is left behind if it lost far more "
        "than the median client. Rounds in which nothing changed or differed do not count."
    )
    if study.is_noisy(variant):
        detail += " Under privacy noise, a range runs from the surely fair to the possibly fair."
    if frozen := _frozen_counts(study, variant):
        detail += f" They prove little alone: a model that never learns gets {frozen}."
    return Answer("Fair rounds", joined(sentences), detail)


def _privacy(study: Study, variant: Variant) -> Answer | None:
    """Give the headline of the variant's privacy statement, or each of them if its runs differ."""
    statements = [run.results.privacy for run in study.runs_of(variant)]
    headlines = dict.fromkeys(each.headline for each in statements if each)
    detail = "The section “Privacy” has each run's statement, with what it does not cover."
    return Answer("Privacy", " ".join(headlines), detail) if headlines else None


def _cost_of_privacy(study: Study, variant: Variant) -> Answer | None:
    """Say what privacy cost this variant, or the most private one that is otherwise like it."""
    costs = privacy_costs(study, variant.setting)
    related = [cost for cost in costs if variant.name in (cost.variant, cost.baseline)]
    if not related:
        return None
    name = related[-1].variant  # the variants are in the order of falling ε
    own = {cost.whose: cost for cost in related if cost.variant == name}
    shown = [own.pop(MEAN), own.pop(WORST)]
    shown += sorted(own.values(), key=lambda cost: cost.difference)[:1]
    lead = f"Under {name}, accuracy changes by {', '.join(map(_change, shown))}."
    detail = "The group is the one that fares worst by it. " if own else ""
    return Answer("Cost of privacy", lead, f"{detail}The table “What privacy cost” has them all.")


def _change(cost: Cost) -> str:
    doubt = "" if cost.finding in (Finding.BETTER, Finding.WORSE) else " (may be chance)"
    return f"{PERCENT.number(cost.difference, signed=True)} points for the {cost.whose}{doubt}"


def _frozen_counts(study: Study, variant: Variant) -> str | None:
    """Return the fair rounds of a frozen control beside `variant`, if it has both scores."""
    for other in study.variants_in(variant.setting):
        is_frozen = other.control == "frozen" and other is not variant
        if is_frozen and all(study.informative(other, score).rounds for score in SCORES):
            return " and ".join(study.fair_rounds(other, score) for score in SCORES)
    return None
