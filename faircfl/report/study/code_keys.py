"""This module gives a run's variant the versions of its plug-ins, so that none are pooled."""

from collections.abc import Mapping

from faircfl.report.study.variants import Keys
from server_app.store.stored_run import StoredRun

_UNRECORDED = "unrecorded"


def code_keys(runs: Mapping[str, StoredRun]) -> dict[str, Keys]:
    """Return, by run, a key such as `method.code_version` for each part of the user's own.

    A metric is no part of what a run tried, so it has a key only where its versions differ.
    """
    versions = {name: _versions(run) for name, run in runs.items()}
    distinct: dict[str, set[str]] = {}
    for parts in versions.values():
        for part, version in parts.items():
            distinct.setdefault(part, set()).add(version)
    ignored = {part for part in distinct if part.startswith("metrics.") and len(distinct[part]) < 2}
    return {
        name: {f"{part}.code_version": parts[part] for part in parts.keys() - ignored}
        for name, parts in versions.items()
    }


def _versions(run: StoredRun) -> dict[str, str]:
    """Return each part's digest, or "OLD then NEW after round N" if it changed in mid-run."""
    metrics = [f"metrics.{str(path).rpartition('.')[2]}" for path in run.config.get("metrics", ())]
    found = {}
    for part in {*metrics, *(part for version in run.code for part in version.digests)}:
        last, found[part] = None, ""
        for version in run.code:
            digest = version.digests.get(part, _UNRECORDED)
            if last is None:
                found[part] = digest
            elif digest != last:
                found[part] += f" then {digest} after round {version.after_round}"
            last = digest
    return found
