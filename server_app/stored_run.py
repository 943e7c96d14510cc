"""Reads a run folder without changing it, importing torch or Flower, or running any of it."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file

from conf.errors import UserError
from conf.upgrades import upgraded
from fairness import LOG_HEADER, Audit, Metric, Thresholds, audit, parse_log
from fairness.bins import Bins
from fairness.design import Design
from server_app.partition import parse_partition

FORMAT = 2
RUN_FILE = "run.json"
STATUS_FILE = "status.json"
LOG_FILE = "evaluations.csv"
STEERING_FILE = "validation.csv"
ROUNDS_FILE = "rounds.jsonl"
PARTITION_FILE = "partition.csv"
FINAL_FILE = "final.json"
SAMPLES_FOLDER = "samples"

Samples = dict[str, NDArray[np.uint8]]


@dataclass(frozen=True)
class Status:
    """How far a run got. Only the counted bytes of its growing files are committed."""

    state: str = "running"
    round: int = 0
    rounds: int = 0
    error: str | None = None
    log_bytes: int = 0
    rounds_bytes: int = 0
    notes: tuple[str, ...] = ()
    steering_bytes: int = 0


@dataclass(frozen=True)
class Final:
    """What a finished run knows that its log does not. Format 1 has none of it.

    Attributes:
        labels: the model's labels, in the order of `bins`.
        own: for each client and class, the correct answers at its last evaluation if only the
            labels that it has met may be given.
        bins: with two labels, each client's score bins at its last evaluation.
        metrics: how each of the user's metrics is printed, and its value.
    """

    labels: list[str] = field(default_factory=list)
    own: dict[str, dict[str, int]] = field(default_factory=dict)
    bins: dict[str, Bins] = field(default_factory=dict)
    metrics: dict[str, tuple[Metric, float | None]] = field(default_factory=dict)


@dataclass(frozen=True)
class StoredRun:
    """A run folder as of the moment it was opened; the run may still be going."""

    path: Path
    config: dict[str, Any]
    overrides: tuple[str, ...]
    packages: dict[str, str]
    status: Status

    @classmethod
    def open(cls, path: str | Path, with_status: bool = True) -> "StoredRun":
        """Read a folder's config and status, refusing one that is damaged or too new."""
        folder = Path(path)
        if not is_run_folder(folder):
            raise UserError(f"{folder} is not a run folder: it has no {RUN_FILE}")
        file = folder / RUN_FILE
        record = _json_object(file.read_bytes(), str(file))
        version = _field(record, "format", int, file)
        if version > FORMAT:
            raise UserError(
                f"{folder} has format {version}, and this faircfl reads up to format {FORMAT}. "
                "Upgrade faircfl to open it"
            )
        config = _field(record, "config", dict, file)
        _field(config, "seed", int, file)
        return cls(
            path=folder,
            config=upgraded(config),
            overrides=tuple(_field(record, "overrides", list, file, default=[])),
            packages=_field(record, "packages", dict, file, default={}),
            status=_read_status(folder / STATUS_FILE) if with_status else Status(),
        )

    @property
    def finished(self) -> bool:
        """Whether every planned round was committed."""
        return self.status.state == "finished"

    @property
    def thresholds(self) -> Thresholds:
        """The thresholds that steered the run."""
        try:
            return Thresholds(**self.config.get("fairness", {}))
        except (TypeError, ValueError) as error:
            raise UserError(f"{self.path / RUN_FILE} has bad fairness settings: {error}") from None

    @property
    def design(self) -> Design:
        """How the run laid out its test samples."""
        data, scenario = self.config.get("data", {}), self.config.get("scenario", {})
        has_clients, has_tasks = (
            data.get("name") == "sites" or data.get(key) is not None for key in ("client", "task")
        )
        is_dealt = scenario.get("dirichlet") is not None and scenario["deal_tests"]
        makes_domains = scenario.get("kind") == "domain" and not has_tasks
        by_position = makes_domains and scenario.get("shift") == "split"
        design = Design(
            clients_share_samples=not has_clients and not is_dealt,
            tasks_share_samples=makes_domains and not by_position,
        )
        if scenario.get("kind") == "task":
            return replace(design, choice="task")
        return replace(design, choice="unnamed") if by_position else design

    def audit(self, thresholds: Thresholds | None = None, metrics: Iterable[Metric] = ()) -> Audit:
        """The committed rounds, scored by default with the run's own thresholds."""
        return audit(self.log(), thresholds or self.thresholds, metrics).under(self.design)

    def log(self) -> pd.DataFrame:
        """The committed rows of the evaluation log."""
        return self._log(LOG_FILE, self.status.log_bytes)

    def steering_log(self) -> pd.DataFrame:
        """The committed rows of the selector's own log; none if it saw `log`."""
        return self._log(STEERING_FILE, self.status.steering_bytes)

    def partition(self) -> pd.DataFrame | None:
        """Each client's samples by task and class; None if the run has not recorded them."""
        file = self.path / PARTITION_FILE
        try:
            return parse_partition(file.read_bytes()) if file.exists() else None
        except ValueError as error:
            raise UserError(f"{file} is damaged: {error}") from None

    def final(self) -> Final:
        """Empty until the run is finished."""
        file = self.path / FINAL_FILE
        if not (self.finished and file.exists()):
            return Final()
        from pydantic import TypeAdapter, ValidationError  # slow to load for a bare log's audit

        try:
            return TypeAdapter(Final).validate_json(file.read_bytes())
        except ValidationError as error:
            raise UserError(f"{file} is damaged: {error.errors()[0]['msg']}") from None

    def rounds(self) -> list[dict[str, Any]]:
        """The record of each committed round: picks and reasons, failures, bytes and seconds."""
        lines = self._committed(ROUNDS_FILE, self.status.rounds_bytes).splitlines()
        return [
            _json_object(line, f"{self.path / ROUNDS_FILE}, line {number}")
            for number, line in enumerate(lines, start=1)
        ]

    def samples(self) -> dict[int, Samples]:
        """Generated images by task and class, each array (n, channels, height, width)."""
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
        if size == 0:
            return b""
        file = self.path / name
        held = file.stat().st_size if file.is_file() else 0
        if not 0 <= size <= held:
            raise UserError(f"{file} is damaged: {size} bytes were committed, but it has {held}")
        with file.open("rb") as stream:
            return stream.read(size)


def is_run_folder(path: Path) -> bool:
    """Whether `path` holds one run."""
    return (path / RUN_FILE).is_file()


def find_runs(path: Path) -> list[Path]:
    """`path` itself if it is a run, or else the runs one level down, as in a sweep."""
    if is_run_folder(path):
        return [path]
    if not path.is_dir():
        raise UserError(f"{path} is not a folder")
    children = sorted(child for child in path.iterdir() if not child.name.startswith("."))
    return [child for child in children if is_run_folder(child)]


def _read_status(file: Path) -> Status:
    if not file.exists():
        # The run was stopped while its folder was being made.
        return Status()
    record = _json_object(file.read_bytes(), str(file))
    return Status(
        state=_field(record, "state", str, file),
        round=_field(record, "round", int, file),
        rounds=_field(record, "rounds", int, file),
        error=_field(record, "error", str, file, default="") or None,
        log_bytes=_field(record, "log_bytes", int, file),
        rounds_bytes=_field(record, "rounds_bytes", int, file),
        notes=tuple(_field(record, "notes", list, file, default=[])),
        steering_bytes=_field(record, "steering_bytes", int, file, default=0),
    )


def _json_object(data: bytes, where: str) -> dict[str, Any]:
    try:
        record = json.loads(data)
    except ValueError as error:
        raise UserError(f"{where} is damaged: {error}") from None
    if not isinstance(record, dict):
        raise UserError(f"{where} is damaged: it does not hold a JSON object")
    return record


def _field(record: dict[str, Any], key: str, kind: type, file: Path, default: object = None) -> Any:
    value = default if record.get(key) is None else record[key]
    if not isinstance(value, kind):
        raise UserError(f"{file} is damaged: {key!r} is missing or is not of type {kind.__name__}")
    return value
