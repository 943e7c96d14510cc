"""This module defines the JSON files of run and sweep folders, and their one reader and writer."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError, model_validator

from continual.privacy.spending import Spending
from faircfl.core.errors import UserError
from faircfl.core.notes import Note
from fairness import Metric
from fairness.bins import Bins
from server_app.store.migrations.json_files import migrate_file

FORMAT = 3

Record = TypeVar("Record")

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class Versioned(BaseModel):
    """A versioned file states the format of its folder."""

    format: int


class CodeVersion(BaseModel):
    """A version is the `digests` of the plug-ins, by part, with which a run went on after a round.

    They are empty if the run has no plug-in, or if an older release did not record them.
    """

    after_round: int = 0
    digests: dict[str, str] = {}


class RunDescription(Versioned):
    """This is `run.json`, which says what a run is.

    Attributes:
        id: a random name, under which real sites keep their state for the run.
        packages: the versions of faircfl and its main dependencies when the run began.
        overrides: those that the user gave.
        notices: a line for each choice that a preset or the fitting to the data made.
        open_ended: whether it is a run on real sites for which nobody set a length.
        config: every setting, with its value.
        signature: its maker's signature of the code that `config` names; see `server_app.trust`.
        code: the versions of its plug-ins' code, in their order.
    """

    id: str = ""
    packages: dict[str, Any] = {}
    overrides: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    open_ended: bool = False
    config: dict[str, Any]
    signature: str = ""
    code: tuple[CodeVersion, ...] = (CodeVersion(),)

    @model_validator(mode="after")
    def _has_seed(self) -> "RunDescription":
        if not isinstance(self.config.get("seed"), int):
            raise ValueError("'seed' is missing")
        return self


class PlannedRun(BaseModel):
    """A planned run is the stored form of a `RunPlan`, in a sweep that may not have begun it."""

    config: dict[str, Any]
    overrides: list[str]
    notices: list[str]
    to_fit: dict[str, int]
    signature: str = ""


class SweepPlan(Versioned):
    """This is `sweep.json`, which lists all runs that any sweep into its folder has planned."""

    launcher: list[str]  # the overrides that chose and set up the launcher
    launcher_signature: str = ""
    runs: dict[str, PlannedRun]  # by folder name
    primary_metric: str | None = None  # the one that its report's verdict rests on

    @model_validator(mode="after")
    def _stays_in_its_folder(self) -> "SweepPlan":
        for name in self.runs:
            if name in ("", "..") or Path(name).name != name:
                raise ValueError(f"{name!r} is not the name of a folder in the sweep's")
        return self


class Removal(BaseModel):
    """A removal is what has been deleted of one withdrawn real site.

    Attributes:
        time: when the last step was taken, in seconds since 1970.
        kinds: the kinds of files that a purge has found.
        is_purged: whether that purge has come to its end.
    """

    time: float
    kinds: list[str] = []
    is_purged: bool = False


class Removals(BaseModel):
    """This is `withdrawals.json`, from which the sites' receipts are worded."""

    sites: dict[str, Removal]


@dataclass(frozen=True)
class Process:
    """This identifies the process that wrote a status, even after its id has been reused."""

    host: str
    id: int
    started: float  # seconds after the host did, which no change of its clock alters


@dataclass(frozen=True)
class SiteStatus:
    """This is where one site or simulated client stands."""

    task: int = 0  # the number of its current task, or 0 before its first
    period: str | None = None  # the name of that task, if the data gives one
    last_contact: float | None = None  # like all times here, in seconds since 1970
    absent: bool = False  # at the last roll call
    problem: str | None = None  # a failure that it has not yet got over
    drift: tuple[str, ...] = ()  # warnings about its current task
    withdrawn: bool = False
    # These three are those of its `Contribution`, under a method that can tell.
    value: float | None = None
    weight: float = 1.0
    harm: str | None = None


@dataclass(frozen=True)
class Status:
    """This is `status.json`, which says how far a run has got.

    Attributes:
        state: running, waiting, finished, interrupted or failed.
        round: the last committed round.
        rounds: how many are planned, or `round` once the run is open-ended.
        error: why the run failed, or why a waiting service refuses its new data.
        log_bytes: the committed length of the evaluation log. Readers ignore what follows.
        rounds_bytes: the same of `rounds.jsonl`.
        notes: how the data was read, and what else a reader should know.
        steering_bytes: the committed length of the selector's own log, if it has one.
        model: the number of the newest model, or 0.
        final_round: the round after which `final.json` was written, or 0.
        withdrawing: the name of a site whose withdrawal is not complete.
        real_sites: whether the clients are real sites.
        updated: when this was written.
        patience: the seconds within which a live run writes its status again.
        process: the one that wrote this.
        sites: each client's status, by its name.
        privacy: what the clients have spent, or None if they added no noise.
    """

    state: str = "running"
    round: int = 0
    rounds: int = 0
    error: str | None = None
    log_bytes: int = 0
    rounds_bytes: int = 0
    notes: tuple[Note, ...] = ()
    steering_bytes: int = 0
    model: int = 0
    final_round: int = 0
    withdrawing: str | None = None
    real_sites: bool = False
    updated: float | None = None
    patience: float | None = None
    process: Process | None = None
    sites: dict[str, SiteStatus] = field(default_factory=dict)
    privacy: Spending | None = None

    @property
    def is_finished(self) -> bool:
        return self.state == "finished" and not self.withdrawing

    @property
    def claims_to_be_live(self) -> bool:
        """This stays true of a run that was killed, since it could not write its status."""
        return self.state in ("running", "waiting")

    @property
    def withdrawn(self) -> list[str]:
        return [name for name, site in self.sites.items() if site.withdrawn]

    @property
    def is_settled(self) -> bool:
        """This is true if the run finished, or waited for data, after its last round."""
        return self.state == "finished" or 0 < self.final_round == self.round

    @model_validator(mode="before")
    @classmethod
    def _is_whole(cls, record: Any) -> Any:
        """Refuse a file that lacks a basic key. The defaults are for a run without a status."""
        for key in ("state", "round", "rounds", "log_bytes", "rounds_bytes"):
            if isinstance(record, dict) and key not in record:
                raise ValueError(f"{key!r} is missing")
        return record


@dataclass(frozen=True)
class HeldOutScores:
    """These are the shared model's scores on one client that took no part in the run.

    Attributes:
        rows: the number of its samples.
        untrained: how many of them have a label that was never trained on, and so count as wrong.
        figures: its figures, under their names in `Run.figures`.
    """

    rows: int
    untrained: int
    figures: dict[str, float | None]


@dataclass(frozen=True)
class Final:
    """This is `final.json`, which holds what a finished run knows and its log does not.

    Attributes:
        labels: the model's classes, in the order of `bins`.
        own: for each client and class, its last correct answers had it chosen only among the
            labels that it has met.
        bins: each client's last scores, counted in bins, if there are two labels.
        metrics: each of the user's metrics, with its value.
        bins_noise: for each client whose bins are noisy, the deviation of the noise on each.
        held_out: the scores of each client of `scenario.held_out`.
    """

    labels: list[str] = field(default_factory=list)
    own: dict[str, dict[str, int]] = field(default_factory=dict)
    bins: dict[str, Bins] = field(default_factory=dict)
    metrics: dict[str, tuple[Metric, float | None]] = field(default_factory=dict)
    bins_noise: dict[str, float] = field(default_factory=dict)
    held_out: dict[str, HeldOutScores] = field(default_factory=dict)


def read_record(kind: type[Record], file: Path) -> Record:
    """Return a JSON file's record in today's format, refusing one that is damaged or too new."""
    content = _decode(file.read_bytes(), file)
    if issubclass(kind, Versioned) and (found := _check(Versioned, content, file).format) > FORMAT:
        raise UserError(
            f"{file.parent} has format {found}, and this faircfl reads up to format {FORMAT}. "
            "Upgrade faircfl to open it"
        )
    return _check(kind, migrate_file(content, file), file)


def parse(kind: type[Record], data: bytes, where: object) -> Record:
    """Return the record in some JSON. `where` names its place in the error if it is damaged."""
    return _check(kind, _decode(data, where), where)


def _decode(data: bytes, where: object) -> Any:
    try:
        return json.loads(data)
    except ValueError as error:
        raise UserError(f"{where} is damaged: {error}") from None


def _check(kind: type[Record], content: Any, where: object) -> Record:
    try:
        return _adapter(kind).validate_python(content)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = ": ".join([*map(str, problem["loc"]), problem["msg"].removeprefix("Value error, ")])
        raise UserError(f"{where} is damaged: {cause}") from None


def record_bytes(record: object, indent: int | None = None) -> bytes:
    """Return a record as JSON. Pydantic's own cannot hold a path that is not valid Unicode."""
    return json.dumps(_adapter(type(record)).dump_python(record), indent=indent).encode()
