"""`run.json` records each version of its plug-ins' code with which a run has played rounds."""

import json
from itertools import pairwise
from pathlib import Path

from continual.runtime.storage import write_atomically
from faircfl.config.digests import Digests
from faircfl.core.notes import Note, warning
from server_app.store.records import CodeVersion
from server_app.store.stored_run import RUN_FILE, StoredRun


def record_code(folder: Path, digests: Digests, after_round: int) -> list[Note]:
    """Record the code with which a run goes on, and return a warning for each change so far.

    Args:
        folder: the run's folder, which is locked and has today's format.
        digests: those of the code that this process runs.
        after_round: the last committed round.
    """
    before = StoredRun.open(folder, with_status=False).code
    # A version that has committed no round has left nothing in the run.
    versions = [version for version in before if version.after_round < after_round]
    if not versions or versions[-1].digests != digests:
        versions.append(CodeVersion(after_round=after_round, digests=digests))
    if tuple(versions) != before:
        run = json.loads((folder / RUN_FILE).read_bytes())
        run["code"] = [version.model_dump() for version in versions]
        write_atomically(folder / RUN_FILE, json.dumps(run, indent=1).encode())
    return [_warning(earlier, later) for earlier, later in pairwise(versions)]


def _warning(earlier: CodeVersion, later: CodeVersion) -> Note:
    old, new = earlier.digests, later.digests
    parts = ", ".join(part for part in old | new if old.get(part) != new.get(part))
    change = "changed" if old else "was not recorded before, and may have changed"
    return warning(
        f"The code of this run's {parts} {change} after round {later.after_round}. "
        "A report does not pool it with runs of either version."
    )
