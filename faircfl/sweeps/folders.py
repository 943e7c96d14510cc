"""This module prepares the folder of a sweep or a tuning, which may also hold the user's files."""

from pathlib import Path

from faircfl.core.private import create_folders, make_own_part_private
from faircfl.outputs.earlier import require_replaceable
from faircfl.outputs.report_files import REPORT_ENTRIES, require_room_for_report
from server_app.store.stored_run import is_run_folder
from server_app.store.sweep_file import SWEEP_FILE

LAUNCHER_FOLDER = ".launcher"
TUNING_FILE = "tuning.csv"


def prepare_sweep_folder(folder: Path) -> None:
    """Make a sweep's folder private, or refuse it if its report would replace a user's file."""

    def is_ours(entry: Path) -> bool:
        return entry.name in (SWEEP_FILE, LAUNCHER_FOLDER, *REPORT_ENTRIES) or is_run_folder(entry)

    require_room_for_report(folder)
    make_own_part_private(folder, is_ours)
    create_folders(folder / LAUNCHER_FOLDER)  # or Hydra would, by the umask


def prepare_tuning_folder(folder: Path) -> None:
    """Make a tuning's folder private, or refuse it if its table would replace a user's file."""

    def is_ours(entry: Path) -> bool:
        return entry.name == TUNING_FILE or (entry / SWEEP_FILE).exists()

    require_replaceable(folder / TUNING_FILE, "tuning", lambda text: text.startswith(b"overrides,"))
    make_own_part_private(folder, is_ours)
