"""This module reads and extends `sweep.json`, from which a sweep's runs can be finished."""

from collections.abc import Sequence
from pathlib import Path

from continual.runtime.storage import write_atomically
from faircfl.config.compose import validate
from faircfl.config.plan import RunPlan
from server_app.store.records import FORMAT, PlannedRun, SweepPlan, read_record, record_bytes
from server_app.trust.gate import launcher_claims
from server_app.trust.signatures import sign

SWEEP_FILE = "sweep.json"


def stored_sweep(folder: Path) -> SweepPlan:
    """Return a folder's plan, which is empty if no sweep has gone there."""
    file = folder / SWEEP_FILE
    if not file.exists():
        return SweepPlan(format=FORMAT, launcher=[], runs={})
    return read_record(SweepPlan, file)


def planned_runs(folder: Path) -> list[RunPlan]:
    """Return every run that any sweep into this folder has planned.

    Anyone may have written them, so each must be `admitted` before it is carried out.
    """
    return [
        RunPlan(
            validate(run.config | {"output": str(folder / name)}),
            tuple(run.overrides),
            tuple(run.notices),
            run.to_fit,
            run.signature,
        )
        for name, run in stored_sweep(folder).runs.items()
    ]


def add_to_plan(
    folder: Path, runs: Sequence[RunPlan], launcher: list[str], primary_metric: str | None = None
) -> None:
    """Add these runs to the folder's plan, with the launcher's overrides and any primary metric."""
    earlier = stored_sweep(folder)
    planned = earlier.runs | {
        Path(run.config.output).name: PlannedRun(
            config=run.config.model_dump(),
            overrides=list(run.overrides),
            notices=list(run.notices),
            to_fit=run.to_fit,
            signature=run.signature,
        )
        for run in runs
    }
    signature = sign(launcher_claims(launcher))
    plan = SweepPlan(
        format=FORMAT,
        launcher=launcher,
        launcher_signature=signature,
        runs=planned,
        primary_metric=primary_metric or earlier.primary_metric,
    )
    write_atomically(folder / SWEEP_FILE, record_bytes(plan))
