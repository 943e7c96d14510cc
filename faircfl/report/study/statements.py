"""This module gathers the privacy statements of a setting's runs, so that each is shown once."""

from faircfl.report.study.run import ScoredRun
from faircfl.report.study.study import Study
from server_app.results.privacy_statement import Statement


def privacy_statements(study: Study, setting: str) -> list[tuple[str, Statement]]:
    """Return each distinct statement, after the names of the runs that it is about."""
    statements: list[Statement] = []
    holders: list[list[ScoredRun]] = []
    for run in study.members:
        if run.variant.setting == setting and (statement := run.results.privacy):
            if statement not in statements:
                statements.append(statement)
                holders.append([])
            holders[statements.index(statement)].append(run)
    return [(_names(study, runs), each) for runs, each in zip(holders, statements, strict=True)]


def _names(study: Study, runs: list[ScoredRun]) -> str:
    """Name some runs by their variants, with the seeds wherever they are not all of a variant's."""
    names = []
    for variant in dict.fromkeys(run.variant for run in runs):
        seeds = [str(run.seed) for run in runs if run.variant is variant]
        is_whole = len(seeds) == len(study.runs_of(variant))
        names.append(variant.name if is_whole else f"{variant.name} (seed {', '.join(seeds)})")
    return "; ".join(names)
