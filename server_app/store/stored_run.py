"""This module reads a run folder. It writes nothing, and imports no torch, Flower or plug-in."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file

from faircfl.core.errors import UserError
from fairness import LOG_HEADER, Audit, Metric, Thresholds, audit, parse_log
from fairness.design import Design
from server_app.store.migrations.json_files import migrate_round
from server_app.store.partition import parse_partition
from server_app.store.records import CodeVersion, Final, RunDescription, Status, parse, read_record

RUN_FILE = "run.json"
STATUS_FILE = "status.json"
LOG_FILE = "evaluations.csv"
STEERING_FILE = "validation.csv"
ROUNDS_FILE = "rounds.jsonl"
PARTITION_FILE = "partition.csv"
FINAL_FILE = "final.json"
SAMPLES_FOLDER = "samples"

ImagesByLabel = dict[str, NDArray[np.uint8]]


@dataclass(frozen=True)
class StoredRun:
    """This is a run folder as of the moment at which it was opened. The run may still be going.

    Its attributes are its `path`, its `status`, and those of its `RunDescription`.
    """

    path: Path
    config: dict[str, Any]
    overrides: tuple[str, ...]
    packages: dict[str, str]
    status: Status
    id: str = ""
    notices: tuple[str, ...] = ()
    signature: str = ""
    code: tuple[CodeVersion, ...] = (CodeVersion(),)

    @classmethod
    def open(cls, path: str | Path, with_status: bool = True) -> "StoredRun":
        """Read a folder's config and status, refusing one that is damaged or too new."""
        folder = Path(path)
        if not is_run_folder(folder):
            raise UserError(f"{folder} is not a run folder: it has no {RUN_FILE}")
        run = read_record(RunDescription, folder / RUN_FILE)
        # A run has no status if it was stopped while its folder was being made.
        has_status = with_status and (folder / STATUS_FILE).exists()
        status = read_record(Status, folder / STATUS_FILE) if has_status else Status()
        return cls(
            folder,
            run.config,
            run.overrides,
            run.packages,
            status,
            run.id,
            run.notices,
            run.signature,
            run.code,
        )

    @property
    def finished(self) -> bool:
        """This is true if every planned round was committed, and no withdrawal is under way."""
        return self.status.is_finished

    @property
    def thresholds(self) -> Thresholds:
        """These are the thresholds that steered the run."""
        try:
            return Thresholds(**self.config.get("fairness", {}))
        except (TypeError, ValueError) as error:
            raise UserError(f"{self.path / RUN_FILE} has bad fairness settings: {error}") from None

    @property
    def design(self) -> Design:
        """This says how the run laid out its test samples."""
        data, scenario = self.config.get("data", {}), self.config.get("scenario", {})
        has_clients = data.get("name") == "sites" or data.get("client") is not None
        has_tasks = data.get("name") == "sites" or data.get("task") is not None
        is_dealt = scenario.get("dirichlet") is not None and scenario["deal_tests"]
        makes_domains = scenario.get("kind") == "domain" and not has_tasks
        by_position = makes_domains and scenario.get("shift") == "split"
        design = Design(
            clients_share_samples=not has_clients and not is_dealt,
            tasks_share_samples=makes_domains and not by_position,
            labels=tuple(self.final().labels),
        )
        if scenario.get("kind") == "task":
            return replace(design, choice="task")
        return replace(design, choice="unnamed") if by_position else design

    def audit(self, thresholds: Thresholds | None = None, metrics: Iterable[Metric] = ()) -> Audit:
        """Score the committed rounds, by default with the run's own thresholds."""
        return audit(self.log(), thresholds or self.thresholds, metrics).with_design(self.design)

    def log(self) -> pd.DataFrame:
        """Return the committed rows of the evaluation log."""
        return self._log(LOG_FILE, self.status.log_bytes)

    def steering_log(self) -> pd.DataFrame:
        """Return the committed rows of the selector's own log, which is empty if it saw `log`."""
        return self._log(STEERING_FILE, self.status.steering_bytes)

    def partition(self) -> pd.DataFrame | None:
        """Return each client's sample counts by task and class, or None if there is no record."""
        file = self.path / PARTITION_FILE
        try:
            return parse_partition(file.read_bytes()) if file.exists() else None
        except ValueError as error:
            raise UserError(f"{file} is damaged: {error}") from None

    def final(self) -> Final:
        """Return the final results, which are empty unless the run is finished or waits."""
        file = self.path / FINAL_FILE
        return read_record(Final, file) if self.status.is_settled and file.exists() else Final()

    def rounds(self) -> list[dict[str, Any]]:
        """Return each committed round's `RoundRecord`, in the form of its `as_json`."""
        lines = self._committed(ROUNDS_FILE, self.status.rounds_bytes).splitlines()
        return [
            migrate_round(parse(dict[str, Any], line, f"{self.path / ROUNDS_FILE}, line {number}"))
            for number, line in enumerate(lines, start=1)
        ]

    def samples(self) -> dict[int, ImagesByLabel]:
        """Return generated images by task and label, as arrays of (n, channels, height, width)."""
        found = {}
        for file in (self.path / SAMPLES_FOLDER).glob("task-*.safetensors"):
            if match := re.fullmatch(r"task-([0-9]+)", file.stem):
                try:
                    found[int(match[1])] = load_file(file)
                except SafetensorError as error:
                    raise UserError(f"{file} is damaged: {error}") from None
        return dict(sorted(found.items()))

    def _log(self, name: str, size: int) -> pd.DataFrame:
        return parse_log(self._committed(name, size) or LOG_HEADER.encode(), str(self.path / name))

    def _committed(self, name: str, size: int) -> bytes:
        """Return the first `size` bytes of a log."""
        if size == 0:
            return b""
        file = self.path / name
        held = file.stat().st_size if file.is_file() else 0
        if not 0 <= size <= held:
            raise UserError(f"{file} is damaged: {size} bytes were committed, but it has {held}")
        with file.open("rb") as stream:
            return stream.read(size)


def samples_path(folder: Path, task: int) -> Path:
    return folder / SAMPLES_FOLDER / f"task-{task}.safetensors"


def is_run_folder(path: Path) -> bool:
    return (path / RUN_FILE).is_file()


def find_runs(path: Path) -> list[Path]:
    """Return `path` itself if it is a run, or else the runs one level down, as in a sweep."""
    if is_run_folder(path):
        return [path]
    if not path.is_dir():
        raise UserError(f"{path} is not a folder")
    children = sorted(child for child in path.iterdir() if not child.name.startswith("."))
    return [child for child in children if is_run_folder(child)]


def last_status(folder: Path) -> Status:
    """Return a run's status, or that of a run which has not begun if none can be read."""
    try:
        return read_record(Status, folder / STATUS_FILE)
    except (OSError, UserError):
        return Status()


def is_finished(folder: Path) -> bool:
    return last_status(folder).is_finished
