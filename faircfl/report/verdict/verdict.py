"""This module puts the verdict on one setting together."""

from dataclasses import dataclass
from pathlib import PureWindowsPath

from faircfl.report.study import Study
from faircfl.report.study.variants import Variant
from faircfl.report.verdict.answers import Answer, answers
from faircfl.report.verdict.claims import against_baseline, describe_control, headline
from faircfl.report.verdict.glossary import terms
from faircfl.report.wording import counted


@dataclass(frozen=True)
class Verdict:
    """A verdict says what one setting's runs show.

    Attributes:
        headline: how the contenders compare with their baselines.
        contenders: the name of each contender that has a baseline, and how it compares with it.
        controls: the name of each control, and what it shows.
        data: what the clients and tasks are.
        subject: the name of the most accurate contender.
        answers: a reader's first questions about the subject.
        terms: the name of each method, selector and control, and what it does.
        caveat: what must be said about test and validation data, if anything.
        cautions: what else a reader should know before trusting any of it.
    """

    headline: str
    contenders: list[tuple[str, str]]
    controls: list[tuple[str, str]]
    data: str
    subject: str
    answers: list[Answer]
    terms: list[tuple[str, str]]
    caveat: str | None
    cautions: list[str]


def judge(study: Study, setting: str) -> Verdict:
    """Return the verdict on one setting."""
    variants = study.variants_in(setting)
    subject = study.subject(setting)
    compared = [variant for variant in variants if variant.baseline and not variant.control]
    controls = [variant for variant in variants if variant.control]
    return Verdict(
        headline=headline(study, setting, compared),
        contenders=[(variant.name, against_baseline(study, variant)) for variant in compared],
        controls=[(control.name, describe_control(study, control)) for control in controls],
        data=_describe_data(study, subject),
        subject=subject.name,
        answers=answers(study, subject),
        terms=terms(variants),
        caveat=study.caveat(setting),
        cautions=study.cautions(setting),
    )


def _describe_data(study: Study, variant: Variant) -> str:
    """Return a phrase such as `people.csv, 3 clients by site, 2 tasks by year`."""
    result = study.runs_of(variant)[0].audit
    parts = []
    if path := variant.keys.get("data.path"):
        parts.append(PureWindowsPath(path).name)  # this class knows both kinds of slash
    sizes = {"client": len(result.clients), "task": len(result.summary.temporal_accuracy)}
    for noun, size in sizes.items():
        column = variant.keys.get(f"data.{noun}")
        parts.append(f"{counted(size, noun)} by {column}" if column else counted(size, noun))
    return ", ".join(parts)
