"""This module writes `report.html`, with its tables and figures as files beside it."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from jinja2 import Environment, FunctionLoader, StrictUndefined

from continual.runtime.storage import delete_file, write_atomically
from faircfl.core.notes import Note
from faircfl.core.private import make_private_folder
from faircfl.outputs.report_files import (
    CLIENTS_FILE,
    FIGURES_FOLDER,
    PAGE_FILE,
    ROUNDS_FILE,
    RUNS_FILE,
    TABLES_FOLDER,
    require_room_for_report,
)
from faircfl.report.run_view import base64_text, packed_views
from faircfl.report.study import Study, load_study, study_of_log
from faircfl.report.study.statements import privacy_statements
from faircfl.report.tables import (
    Table,
    client_tables,
    grid_table,
    privacy_cost_table,
    setting_tables,
)
from faircfl.report.tables.exports import table_numbers, write_csv
from faircfl.report.tables.latex import latex_table
from faircfl.report.template_files import read_template
from faircfl.report.verdict import Verdict, judge
from faircfl.report.wording import counted
from fairness import Metric, Thresholds
from server_app.results.privacy_statement import Statement
from server_app.results.run_results import Results

if TYPE_CHECKING:
    from faircfl.report.plots.canvas import Plot


@dataclass(frozen=True)
class _Section:
    """A section is all that the page shows of one setting.

    Attributes:
        setting: the setting's name.
        prefix: starts the names of its exported files, where the page has several settings.
        verdict: what its runs show, in words.
        tables: its tables of variants, by key.
        plots: its figures, by key.
        details: each contender's name with its tables of clients and groups, the subject first.
        data_notes: how the subject's first run read its data.
        statements: its runs' privacy statements, each after the names of those runs.
    """

    setting: str
    prefix: str
    verdict: Verdict
    tables: dict[str, Table]
    plots: "dict[str, Plot]"
    details: list[tuple[str, list[Table]]]
    data_notes: Sequence[Note]
    statements: list[tuple[str, Statement]]


def write_report(
    directories: Sequence[Path],
    thresholds: Thresholds | Mapping[str, float] | None = None,
    *,
    baseline: str | None = None,
    metrics: Sequence[Metric] = (),
    positive: str | None = None,
) -> Path:
    """Write a report on some runs, replacing the files of an earlier one.

    Args:
        directories: run folders and sweep folders. The report goes into the first.
        thresholds: what to score with, or a mapping of only some values. By default, the runs' own.
        baseline: the name of the variant that all others are compared with, or a unique part of it.
        metrics: metrics to compute for every run, beside any that it stored.
        positive: the one of two labels that sensitivity and precision are about.

    Returns:
        The absolute path of `report.html`.

    Raises:
        UserError: if `load_study` refuses the folders or the options.
    """
    study = load_study(
        *directories, thresholds=thresholds, baseline=baseline, metrics=metrics, positive=positive
    )
    return write_page(study, Path(directories[0]))


def write_log_report(results: Results, name: str, folder: Path) -> Path:
    """Report on one log from any framework, under `name`, into `folder`. Return the page's path."""
    return write_page(study_of_log(results, name), folder)


def write_page(study: Study, folder: Path) -> Path:
    """Write the page and its exports, replacing an earlier report's. Return the page's path."""
    require_room_for_report(folder)
    sections = [_section(study, number, name) for number, name in enumerate(study.settings, 1)]
    grid = grid_table(study) if len(sections) > 1 else None
    html = _render(study, sections, grid)
    _export(study, sections, grid, folder)
    page = folder / PAGE_FILE
    write_atomically(page, html.encode(errors="replace"))
    return page.resolve()


def _section(study: Study, number: int, setting: str) -> _Section:
    """Build the section of the page's setting with this number, from 1."""
    # Matplotlib is slow to load, and the tables alone do not need it.
    from faircfl.report.plots.variants import setting_plots

    subject = study.subject(setting)
    rivals = [
        each for each in study.variants_in(setting) if not each.control and each is not subject
    ]
    details = [(subject.name, client_tables(study, subject, ""))]
    for place, rival in enumerate(rivals, 2):
        details.append((rival.name, client_tables(study, rival, f"-{place}-{_slug(rival.name)}")))
    stored = study.runs_of(subject)[0].stored
    tables = setting_tables(study, setting)
    if cost := privacy_cost_table(study, setting):
        tables[cost.key] = cost
    return _Section(
        setting=setting,
        prefix=f"{number}-{_slug(setting)}-" if len(study.settings) > 1 else "",
        verdict=judge(study, setting),
        tables=tables,
        plots=setting_plots(study, setting),
        details=details,
        data_notes=stored.status.notes if stored else (),
        statements=privacy_statements(study, setting),
    )


def _render(study: Study, sections: list[_Section], grid: Table | None) -> str:
    environment = Environment(
        loader=FunctionLoader(read_template),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = base64_text
    environment.filters["counted"] = counted
    script = read_template("report.js")
    return environment.get_template("report.html").render(
        study=study,
        sections=sections,
        grid=grid,
        tables_folder=TABLES_FOLDER,
        figures_folder=FIGURES_FOLDER,
        views=packed_views(study),
        style=read_template("report.css"),
        script=script,
        # The page's policy lets only this one script run, and lets nothing be fetched.
        script_digest=hashlib.sha256(script.encode()).digest(),
    )


def _export(study: Study, sections: list[_Section], grid: Table | None, folder: Path) -> None:
    """Write the CSV, LaTeX and PDF files that the page links to."""
    tables_folder, figures_folder = folder / TABLES_FOLDER, folder / FIGURES_FOLDER
    _clear(tables_folder, (".csv", ".tex"))
    _clear(figures_folder, (".pdf",))
    write_csv(study.runs, folder / RUNS_FILE)
    write_csv(study.rounds, folder / ROUNDS_FILE, study.caveat())
    write_csv(study.clients, folder / CLIENTS_FILE, study.caveat())

    def export_table(table: Table, setting: str | None, prefix: str) -> None:
        name = prefix + table.key
        write_csv(table_numbers(study, table, setting), tables_folder / f"{name}.csv", table.caveat)
        latex = latex_table(table, setting, name)
        write_atomically(tables_folder / f"{name}.tex", latex.encode())

    if grid:
        export_table(grid, None, "")
    for section in sections:
        tables = list(section.tables.values())
        for _, details in section.details:
            tables += details
        for table in tables:
            export_table(table, section.setting, section.prefix)
        for plot in section.plots.values():
            write_atomically(figures_folder / f"{section.prefix}{plot.key}.pdf", plot.pdf)


def _clear(folder: Path, suffixes: tuple[str, ...]) -> None:
    """Make a folder, or delete an earlier report's files from it, which would pass for current."""
    make_private_folder(folder)
    for file in folder.iterdir():
        if file.suffix in suffixes:
            delete_file(file)


def _slug(text: str) -> str:
    """Return a short form of a name that is safe in a file's name."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:40].strip("-")
