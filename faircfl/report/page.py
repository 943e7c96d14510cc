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
from faircfl.core.wording import counted
from faircfl.outputs.report_files import (
    CLIENTS_FILE,
    COMPARISONS_FILE,
    FIGURES_FOLDER,
    PAGE_FILE,
    ROUNDS_FILE,
    RUNS_FILE,
    TABLES_FOLDER,
    require_room_for_report,
)
from faircfl.report.client_view import packed_client_views, packed_index
from faircfl.report.links import parts_of
from faircfl.report.packing import base64_text
from faircfl.report.run_view import packed_views
from faircfl.report.study import Study, load_study, study_of_log
from faircfl.report.study.choices import Names
from faircfl.report.study.statements import privacy_statements
from faircfl.report.tables import (
    Table,
    client_tables,
    grid_table,
    left_behind_table,
    privacy_cost_table,
    setting_tables,
)
from faircfl.report.tables.exports import table_numbers, write_csv
from faircfl.report.tables.latex import latex_table
from faircfl.report.template_files import read_template
from faircfl.report.verdict import Verdict, judge
from fairness import Metric, Thresholds
from server_app.results.privacy_statement import Statement
from server_app.results.run_results import Results

if TYPE_CHECKING:
    from faircfl.report.plots.canvas import Plot

# These are joined into one script. The first holds what the others share, and the last starts them.
_SCRIPTS = ("report.parts.js", "report.run.js", "report.client.js", "report.js")


@dataclass(frozen=True)
class _Section:
    """A section is all that the page shows of one setting.

    Attributes:
        setting: the setting's name.
        prefix: starts the names of its exported files, where the page has several settings.
        verdict: what its runs show, in words.
        tables: its tables, by key.
        plots: its figures, by key.
        data_notes: how the subject's first run read its data.
        statements: its runs' privacy statements, each after the names of those runs.
    """

    setting: str
    prefix: str
    verdict: Verdict
    tables: dict[str, Table]
    plots: "dict[str, Plot]"
    data_notes: Sequence[Note]
    statements: list[tuple[str, Statement]]


def write_report(
    directories: Sequence[Path],
    thresholds: Thresholds | Mapping[str, float] | None = None,
    *,
    baseline: str | None = None,
    metrics: Sequence[Metric] = (),
    positive: str | None = None,
    primary: str | None = None,
    columns: Sequence[str] = (),
    names: Names = (),
) -> Path:
    """Write a report on some runs, replacing the files of an earlier one.

    Args:
        directories: run folders and sweep folders. The report goes into the first.
        thresholds: what to score with, or a mapping of only some values. By default, the runs' own.
        baseline: the name of the variant that all others are compared with, or a unique part of it.
        metrics: metrics to compute for every run, beside any that it stored.
        positive: the one of two labels that sensitivity and precision are about.
        primary: the metric that the verdict rests on, chosen before looking at the results. By
            default it is the sweep's `primary_metric`, if it has one.
        columns: the metrics that the main tables and the figure `trade-off` show, in order.
        names: new names for variants, settings and metrics' titles, by their old names.

    Returns:
        The absolute path of `report.html`.

    Raises:
        UserError: if `load_study` refuses the folders or the options.
    """
    study = load_study(
        *directories,
        thresholds=thresholds,
        baseline=baseline,
        metrics=metrics,
        positive=positive,
        primary=primary,
        columns=columns,
        names=names,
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
    stored = study.runs_of(subject)[0].stored
    tables = setting_tables(study, setting)
    others = [left_behind_table(study, setting), privacy_cost_table(study, setting)]
    tables |= {table.key: table for table in [*client_tables(study, subject), *others] if table}
    return _Section(
        setting=setting,
        prefix=f"{number}-{_slug(setting)}-" if len(study.settings) > 1 else "",
        verdict=judge(study, setting),
        tables=tables,
        plots=setting_plots(study, setting),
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
    environment.filters["parts"] = parts_of
    script = "\n".join(map(read_template, _SCRIPTS))
    return environment.get_template("report.html").render(
        study=study,
        sections=sections,
        grid=grid,
        tables_folder=TABLES_FOLDER,
        figures_folder=FIGURES_FOLDER,
        index=packed_index(study),
        views=packed_views(study),
        client_views=packed_client_views(study),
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
    write_csv(study.comparisons, folder / COMPARISONS_FILE, study.caveat())

    def export_table(table: Table, setting: str | None, prefix: str) -> None:
        name = prefix + table.key
        write_csv(table_numbers(study, table, setting), tables_folder / f"{name}.csv", table.caveat)
        latex = latex_table(table, setting, name)
        write_atomically(tables_folder / f"{name}.tex", latex.encode())

    if grid:
        export_table(grid, None, "")
    for section in sections:
        for table in section.tables.values():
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
