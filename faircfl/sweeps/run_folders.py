"""This module gives each run of a sweep its folder, which is never one of other code."""

import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from faircfl.config.digests import Digests
from server_app.store.stored_run import StoredRun, is_run_folder

MAX_NAME_LENGTH = 150  # of a run's folder, before its fingerprint


def run_folder(
    sweep: Path, words: Sequence[str], fingerprint: str, code: Digests, planned: Sequence[Path]
) -> Path:
    """Return the folder that an earlier sweep gave a run, or else a new one.

    Args:
        sweep: the sweep's folder.
        words: the overrides after which a new folder is named.
        fingerprint: the hash of the run's configuration, with which a new folder's name ends.
        code: the digests of the run's plug-ins.
        planned: the folders that earlier sweeps planned for this configuration.
    """
    earlier = [*planned, *sorted(sweep.glob(f"*-{fingerprint}"))]
    for folder in sorted(earlier, key=lambda folder: not is_run_folder(folder)):
        if not code or not is_run_folder(folder) or _ran_only(folder, code):
            return folder
    name = re.sub(r"[^A-Za-z0-9_.=,]+", "_", ",".join(words))[:MAX_NAME_LENGTH].lstrip(".") or "run"
    names = (name if number == 1 else f"{name}-v{number}" for number in count(1))
    folders = (sweep / f"{each}-{fingerprint}" for each in names)
    return next(folder for folder in folders if folder not in earlier)


def _ran_only(folder: Path, code: Digests) -> bool:
    return [version.digests for version in StoredRun.open(folder, with_status=False).code] == [code]
