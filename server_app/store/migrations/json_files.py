"""This module brings the JSON files of run and sweep folders to format 3.

Whatever is damaged passes through unchanged, so that validation can say what is wrong with it.
"""

from pathlib import Path
from typing import Any

from server_app.store.migrations.configs import Json, migrate_config

OLD_FORMATS = (1, 2)

_WARNING = "Warning: "
_UNREACHED = "These periods come after the last round"


def migrate_file(content: Any, file: Path) -> Any:
    """Return the parsed content of a folder's JSON file, in format 3."""
    if not isinstance(content, dict):
        return content
    match file.name:
        case "run.json" if content.get("format") in OLD_FORMATS:
            return _run(content, file.parent)
        case "sweep.json" if content.get("format") in OLD_FORMATS:
            return _sweep(content, file.parent)
        case "status.json":
            return _status(content)
        case "data.json":
            return with_typed_notes(content, "notes")
    return content


def migrate_round(record: Json) -> Json:
    """Return a line of `rounds.jsonl` in which each failure has a kind."""
    if not isinstance(failures := record.get("failures"), list):
        return record
    return record | {"failures": [_failure(each) for each in failures]}


def with_typed_notes(record: Json, key: str) -> Json:
    """Return a record in which each note under `key` is a text and a kind, and no bare string."""
    if not isinstance(notes := record.get(key), list):
        return record
    return record | {key: [_note(each) if isinstance(each, str) else each for each in notes]}


def _run(run: Json, folder: Path) -> Json:
    if not isinstance(run.get("config"), dict):
        return run
    migrated = migrate_config(run["config"], _has_played(folder))
    return run | {
        "format": 3,
        "config": migrated.config,
        "notices": migrated.notices,
        "replaced": migrated.replaced,  # read only by this package
    }


def _sweep(sweep: Json, folder: Path) -> Json:
    if not isinstance(sweep.get("runs"), dict):
        return sweep
    runs = {name: _planned_run(run, folder / name) for name, run in sweep["runs"].items()}
    return sweep | {"format": 3, "runs": runs}


def _planned_run(run: Any, folder: Path) -> Any:
    if not isinstance(run, dict) or not isinstance(run.get("config"), dict):
        return run
    migrated = migrate_config(run["config"], _has_played(folder))
    return run | {"config": migrated.config, "notices": migrated.notices, "to_fit": migrated.to_fit}


def _has_played(folder: Path) -> bool:
    rounds = folder / "rounds.jsonl"
    return rounds.is_file() and rounds.stat().st_size > 0


def _status(status: Json) -> Json:
    if status.get("state") == "finished":
        status = {"model": 1} | status  # format 1 left one model, at the end, without a number
    return with_typed_notes(status, "notes")


def _note(text: str) -> Json:
    """A warning began with "Warning: ", which came after the file's name if it was a site's."""
    if _WARNING not in text:
        return {"text": text, "kind": "remark"}
    text = text.replace(_WARNING, "", 1)
    return {"text": text, "kind": "unreached periods" if text.startswith(_UNREACHED) else "warning"}


def _failure(failure: Any) -> Any:
    if not isinstance(failure, dict) or "kind" in failure:
        return failure
    cause = str(failure.get("cause"))
    if cause.startswith("rejected: "):
        return failure | {"kind": "rejected"}
    if cause.startswith("training diverged"):
        return failure | {"kind": "diverged"}
    return failure | {"kind": "timeout" if cause == "no reply in time" else "error"}
