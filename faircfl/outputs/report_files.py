"""This module names a report's files, and tells them from the user's own of the same names."""

from pathlib import Path

from faircfl.core.errors import UserError
from faircfl.outputs.earlier import require_replaceable

PAGE_FILE = "report.html"
RUNS_FILE = "runs.csv"
ROUNDS_FILE = "report-rounds.csv"
CLIENTS_FILE = "report-clients.csv"
COMPARISONS_FILE = "report-comparisons.csv"
TABLES_FOLDER = "report-tables"
FIGURES_FOLDER = "report-figures"
REPORT_ENTRIES = (
    PAGE_FILE,
    RUNS_FILE,
    ROUNDS_FILE,
    CLIENTS_FILE,
    COMPARISONS_FILE,
    TABLES_FOLDER,
    FIGURES_FOLDER,
)


def require_room_for_report(folder: Path) -> None:
    """Refuse a folder in which a report would replace anything but an earlier report."""
    for path in (folder / name for name in REPORT_ENTRIES):
        if path.is_symlink():  # in a folder that someone sent, it may lead to any of our files
            raise UserError(f"{path} is a link, and a report is not written through one. Move it")
    # These two names may well be a user's too. Every release has begun the files alike.
    title, header = b"<title>faircfl report</title>", b'"setting","group",'
    require_replaceable(folder / PAGE_FILE, "report", lambda start: title in start)
    require_replaceable(folder / RUNS_FILE, "report", lambda start: start.startswith(header))
