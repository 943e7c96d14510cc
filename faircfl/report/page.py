"""Writes `report.html`, with its tables and figures as files beside it."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from jinja2 import Environment, FunctionLoader, StrictUndefined

from faircfl.core.notes import Note
from faircfl.report.client_tables import clients_table, gap_tables
from faircfl.report.exports import table_numbers, write_csv
from faircfl.report.latex import latex_table
from faircfl.report.run_view import base64_text, packed_views
from faircfl.report.study import Study, load_study
from faircfl.report.tables import Table, grid_table, setting_tables
from faircfl.report.verdict import Verdict, count, judge
from fairness import Audit, Metric, Thresholds
from server_app.results.figures import Results

if TYPE_CHECKING:
    from faircfl.report.plotting import Plot

PAGE_FILE = "report.html"
RUNS_FILE = "runs.csv"
ROUNDS_FILE, CLIENTS_FILE = "report-rounds.csv", "report-clients.csv"
TABLES_FOLDER = "report-tables"
FIGURES_FOLDER = "report-figures"
_TEMPLATES = Path(__file__).parent / "templates"


@dataclass(frozen=True)
class _Section:
    setting: str
    prefix: str
    verdict: Verdict
    tables: dict[str, Table]
    plots: "dict[str, Plot]"
    # For each contender, the subject first: its name, and its tables of clients and of groups.
    details: list[tuple[str, list[Table]]]
    data_notes: Sequence[Note]


def write_report(
    directories: Sequence[Path],
    thresholds: Thresholds | Mapping[str, float] | None = None,
    *,
    baseline: str | None = None,
    metrics: Sequence[Metric] = (),
    positive: str | None = None,
) -> Path:
    """Report on run folders and sweep folders, into the first of them. Returns the page's path.

    The options are those of `load_study`.
    """
    study = load_study(
        *directories, thresholds=thresholds, baseline=baseline, metrics=metrics, positive=positive
    )
    return write_page(study, Path(directories[0]))


def write_log_report(
    result: Audit, name: str, folder: Path, results: Results | None = None
) -> Path:
    """Report on one log from any framework, into `folder`. Returns the page's path."""
    return write_page(Study.of_log(result, name, results), folder)


def write_page(study: Study, folder: Path) -> Path:
    """Write the page and its exports, replacing those of an earlier report."""
    sections = [_section(study, number, name) for number, name in enumerate(study.settings, 1)]
    grid = replace(grid_table(study), mark=study.mark()) if len(sections) > 1 else None
    html = _render(study, sections, grid)
    _export(study, sections, grid, folder)
    page = folder / PAGE_FILE
    page.write_text(html, encoding="utf-8", errors="replace", newline="\n")
    return page.resolve()


def _section(study: Study, number: int, setting: str) -> _Section:
    # Matplotlib is slow to load, and the tables alone do not need it.
    from faircfl.report.figures import setting_plots

    mark, subject = study.mark(setting), study.subject(setting)
    others = [g for g in study.groups_in(setting) if not g.control and g is not subject]
    details = []
    for at, group in enumerate([subject, *others], 1):
        suffix = f"-{at}-{_slug(group.name)}" if group is not subject else ""
        tables = [clients_table(study, group, f"clients{suffix}")]
        if gaps := study.group_gaps(group):
            tables += gap_tables(gaps, group, suffix)
        details.append((group.name, [replace(table, mark=mark) for table in tables if table.rows]))
    stored = study.runs_of(subject)[0].stored
    return _Section(
        setting=setting,
        prefix=f"{number}-{_slug(setting)}-" if len(study.settings) > 1 else "",
        verdict=judge(study, setting),
        tables={key: replace(t, mark=mark) for key, t in setting_tables(study, setting).items()},
        plots=setting_plots(study, setting),
        details=details,
        data_notes=stored.status.notes if stored else (),
    )


def _template(name: str) -> str:
    """Each is the one code block of a Markdown file, since Flower drops HTML, CSS and JS files."""
    text = (_TEMPLATES / f"{name}.md").read_text(encoding="utf-8")
    return text[text.index("\n") + 1 : text.rindex("```")]


def _render(study: Study, sections: list[_Section], grid: Table | None) -> str:
    environment = Environment(
        loader=FunctionLoader(_template),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = base64_text
    environment.filters["counted"] = count
    script = _template("report.js")
    return environment.get_template("report.html").render(
        study=study,
        sections=sections,
        grid=grid,
        general_notes=[
            note for note in study.notes if all(note not in s.verdict.cautions for s in sections)
        ],
        tables_folder=TABLES_FOLDER,
        figures_folder=FIGURES_FOLDER,
        views=packed_views(study),
        style=_template("report.css"),
        script=script,
        # The page's policy lets only this one script run, and lets nothing be fetched.
        script_digest=hashlib.sha256(script.encode()).digest(),
    )


def _export(study: Study, sections: list[_Section], grid: Table | None, folder: Path) -> None:
    tables, figures = folder / TABLES_FOLDER, folder / FIGURES_FOLDER
    for subfolder, suffixes in ((tables, (".csv", ".tex")), (figures, (".pdf",))):
        subfolder.mkdir(parents=True, exist_ok=True)
        # A table left by an earlier report, with other runs or thresholds, would pass for current.
        for file in subfolder.iterdir():
            if file.suffix in suffixes:
                file.unlink()
    write_csv(study.runs, folder / RUNS_FILE)
    write_csv(study.rounds, folder / ROUNDS_FILE, study.mark())
    write_csv(study.clients, folder / CLIENTS_FILE, study.mark())

    def export(table: Table, setting: str | None, prefix: str) -> None:
        name = prefix + table.key
        write_csv(table_numbers(study, table, setting), tables / f"{name}.csv", table.mark)
        (tables / f"{name}.tex").write_text(latex_table(table, setting, name), encoding="utf-8")

    if grid:
        export(grid, None, "")
    for section in sections:
        for table in (*section.tables.values(), *(t for _, own in section.details for t in own)):
            export(table, section.setting, section.prefix)
        for plot in section.plots.values():
            (figures / f"{section.prefix}{plot.key}.pdf").write_bytes(plot.pdf)


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:40].strip("-")
