"""This module puts the verdict on one setting together."""

from dataclasses import dataclass

from faircfl.core.wording import counted
from faircfl.report.study import Study
from faircfl.report.study.variants import Variant
from faircfl.report.verdict.answers import Answer, answers
from faircfl.report.verdict.claims import headline
from faircfl.report.verdict.glossary import terms
from faircfl.report.verdict.primary import primary_claim


@dataclass(frozen=True)
class Verdict:
    """A verdict says what one setting's runs show.

    Attributes:
        headline: how the contenders compare with their baselines.
        secondary: with a primary metric, which the headline is about, what the others suggest.
        data: what the clients and tasks are.
        subject: the name of the best contender, by the primary metric or else by accuracy.
        answers: a reader's first questions about the subject.
        terms: the name of each method, selector and control, and what it does.
        caveat: what must be said about test and validation data, if anything.
        cautions: what else a reader should know before trusting any of it.
    """

    headline: str
    secondary: str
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
    claims = headline(study, setting)
    secondary = ""
    if study.primary:
        claims, secondary = primary_claim(study, setting), claims
    return Verdict(
        headline=claims,
        secondary=secondary,
        data=_describe_data(study, subject),
        subject=subject.name,
        answers=answers(study, subject),
        terms=terms(variants),
        caveat=study.caveat(setting),
        cautions=study.cautions(setting),
    )


def _describe_data(study: Study, variant: Variant) -> str:
    """Return a phrase such as `3 clients by site, 2 tasks by year`."""
    result = study.runs_of(variant)[0].audit
    parts = []
    sizes = {"client": len(result.clients), "task": len(result.summary.temporal_accuracy)}
    for noun, size in sizes.items():
        column = variant.keys.get(f"data.{noun}")
        parts.append(f"{counted(size, noun)} by {column}" if column else counted(size, noun))
    return ", ".join(parts)
