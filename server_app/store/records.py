"""The JSON records of run and sweep folders: their forms, and their one reader and writer."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError, model_validator

from faircfl.core.errors import UserError
from faircfl.core.notes import Note
from fairness import Metric
from fairness.bins import Bins
from server_app.store.migrations.json_files import migrate_file

FORMAT = 3

Record = TypeVar("Record")

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class Versioned(BaseModel):
    format: int


class RunDescription(Versioned):
    id: str = ""
    packages: dict[str, Any] = {}
    overrides: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    config: dict[str, Any]

    @model_validator(mode="after")
    def _has_seed(self) -> "RunDescription":
        if not isinstance(self.config.get("seed"), int):
            raise ValueError("'seed' is missing")
        return self


class PlannedRun(BaseModel):
    config: dict[str, Any]
    overrides: list[str]
    notices: list[str]
    to_fit: dict[str, int]


class SweepPlan(Versioned):
    launcher: list[str]
    runs: dict[str, PlannedRun]  # by folder name


@dataclass(frozen=True)
class Process:
    host: str
    id: int
    started: float  # seconds after the host did, which no change of its clock alters


@dataclass(frozen=True)
class SiteStatus:
    task: int = 0
    period: str | None = None
    last_contact: float | None = None  # like all times here, in seconds since 1970
    absent: bool = False  # at the last roll call
    problem: str | None = None  # a failure that it has not yet got over
    drift: tuple[str, ...] = ()
    withdrawn: bool = False


@dataclass(frozen=True)
class Status:
    """How far a run got. Only the counted bytes of its growing files are committed."""

    state: str = "running"
    round: int = 0
    rounds: int = 0
    error: str | None = None
    log_bytes: int = 0
    rounds_bytes: int = 0
    notes: tuple[Note, ...] = ()
    steering_bytes: int = 0
    model: int = 0  # the number of the newest
    final_round: int = 0  # that `final.json` is of
    withdrawing: str | None = None  # the site, until that is complete
    real_sites: bool = False
    updated: float | None = None
    patience: float | None = None  # seconds within which a live run writes again
    process: Process | None = None
    sites: dict[str, SiteStatus] = field(default_factory=dict)

    @property
    def is_finished(self) -> bool:
        return self.state == "finished" and not self.withdrawing

    @property
    def withdrawn(self) -> list[str]:
        return [name for name, site in self.sites.items() if site.withdrawn]

    @property
    def is_settled(self) -> bool:
        """Whether the last round is one after which the run finished, or waited for data."""
        return self.state == "finished" or 0 < self.final_round == self.round

    @model_validator(mode="before")
    @classmethod
    def _is_whole(cls, record: Any) -> Any:
        """The defaults are for a run that has no status yet, not for a file that lacks some."""
        for key in ("state", "round", "rounds", "log_bytes", "rounds_bytes"):
            if isinstance(record, dict) and key not in record:
                raise ValueError(f"{key!r} is missing")
        return record


@dataclass(frozen=True)
class Final:
    """What a finished run knows that its log does not."""

    labels: list[str] = field(default_factory=list)  # in the order of `bins`
    # For each client and class, the last correct answers among the labels that it has met.
    own: dict[str, dict[str, int]] = field(default_factory=dict)
    bins: dict[str, Bins] = field(default_factory=dict)  # each client's last, with two labels
    metrics: dict[str, tuple[Metric, float | None]] = field(default_factory=dict)  # the user's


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
    # Not pydantic's own JSON, which cannot hold a path that is not valid Unicode.
    return json.dumps(_adapter(type(record)).dump_python(record), indent=indent).encode()
