"""What the server and the nodes say to each other, and its form in a Flower message.

A message holds a JSON header, checked against the models below, and one array record for each
state that it carries. A node answers for every client that it hosts in one reply.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, Generic, Literal, TypeVar

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from continual.data.names import MAX_NAME, has_control_character
from continual.data.small_cells import HeldBack
from continual.data.types import Scaling, Spec
from continual.state import Arrays
from faircfl.config.schema import Config
from faircfl.core.errors import UserError
from faircfl.core.places import users_line

HELLO, ROLL_CALL, TRAIN, EVALUATE = "query.hello", "query.roll_call", "train", "evaluate"
NOTICE = "query.notice"
SHARED, NEXT_ROLL_CALL = "shared", "next roll call"  # records beside the header
MAX_COUNT = 10**9
MAX_TASK = 10**5
MAX_NAMES = 100

logger = logging.getLogger(__name__)


def _printable(text: str) -> str:
    if has_control_character(text):
        raise ValueError("a name may hold no control character")
    return text


GroupName = Annotated[str, Field(max_length=MAX_NAME), AfterValidator(_printable)]
Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME), AfterValidator(_printable)]
Tally = Annotated[int, Field(ge=0, le=MAX_COUNT, strict=True)]
Names = Annotated[list[Name], Field(max_length=MAX_NAMES)]
Owner = Literal["shared", "personal"]  # of a model


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Agreement(Model):
    """What all clients must have in common. A class is its place in `labels`."""

    spec: Spec
    scaling: Scaling
    capacity: int
    labels: list[str] = Field(default_factory=list)
    known: list[int] = Field(default_factory=list)


class ClientRequest(Model):
    """The server's view of one client."""

    task: int = 0
    since: int = 0  # the round in which it began that task
    met: list[int] = Field(default_factory=list)  # earlier tasks in which it was evaluated
    # Rounds whose state is final, of those that the server may yet return to. The last is current.
    versions: list[int] = Field(default_factory=list)
    instructions: dict[str, Any] = Field(default_factory=dict)
    calibrate: bool = False  # whether an evaluation is to count margins too
    # Whether it may begin its next task. None leaves that to the scenario's schedule.
    advance: bool | None = None


class Request(Model):
    run: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
    config: Config
    round: int
    attempt: int = 1
    agreement: Agreement | None = None
    shared: dict[str, Any] = Field(default_factory=dict)
    clients: dict[str, ClientRequest] = Field(default_factory=dict)
    preview: bool = False  # an evaluation of only the current task, before any training on it
    # With an evaluation: the next round's roll call, which saves a real site a message.
    roll_call: dict[str, ClientRequest] = Field(default_factory=dict)
    notice: str = ""  # for a real site's own log
    withdrawn: list[str] = Field(default_factory=list)  # simulated clients that a hello leaves out


class Hello(Model):
    spec: Spec
    class_count: Annotated[int, Field(ge=0, le=10**5)]
    population: Tally  # of a simulation: all its clients, on any node
    notes: list[str]
    moments: dict[Name, list[list[float]]]  # one entry for each client that the node hosts
    # Of a simulation: client, task, class, and its training, validation and test samples.
    partition: list[tuple[str, int, str, Tally, Tally, Tally]] = Field(default_factory=list)
    categories: dict[str, dict[str, Tally]] = Field(default_factory=dict)  # of a simulation too
    first_periods: dict[str, Tally] = Field(default_factory=dict)  # in which its clients begin
    # Of a real site with tables: the columns of each kind.
    columns: Annotated[dict[Name, Names], Field(max_length=20)] = Field(default_factory=dict)


class Presence(Model):
    task: Annotated[int, Field(ge=1, le=MAX_TASK, strict=True)]
    labels: Annotated[list[Name], Field(min_length=1)]
    samples: Annotated[Tally, Field(ge=1)]
    period: Name | None = None  # where the data names the task
    waiting: Tally = 0  # later tasks whose data has arrived
    shifted: Names = Field(default_factory=list)  # columns, if it begins the task now
    changed: Names = Field(default_factory=list)  # tasks, with faults.accept_changed_data
    min_count: Annotated[Tally, Field(ge=1)] = 1
    held_back: Annotated[list[HeldBack], Field(max_length=3)] = Field(default_factory=list)


class Training(Model):
    values: dict[str, Any]
    loss: float | None = None


class Counts(Model):
    counts: dict[Name, tuple[Tally, Tally]]  # class: correct, total
    groups: dict[Name, dict[GroupName, tuple[Tally, Tally]]] = Field(default_factory=dict)


class Evaluation(Counts):
    steering: Counts | None = None  # on validation data, where that is not what is scored
    # For each class, the correct answers if only the client's own labels may be given.
    own: dict[Name, Tally] = Field(default_factory=dict)
    # With two labels: each one's samples in each score bin.
    bins: tuple[dict[int, Tally], dict[int, Tally]] | None = None
    # If asked for, of the shared and the personal model; see `continual.calibration`.
    margins: dict[Owner, dict[int, dict[int, tuple[Tally, Tally]]]] = Field(default_factory=dict)


Body = TypeVar("Body")


class Reply(Model, Generic[Body]):
    """A client that is in neither `answers` nor `errors` of a roll call is away."""

    answers: dict[str, Body] = Field(default_factory=dict)
    errors: dict[str, str] = Field(default_factory=dict)
    warnings: dict[str, str] = Field(default_factory=dict)
    refusal: str | None = None  # why the whole node cannot take part
    fallbacks: list[str] = Field(default_factory=list)  # see `continual.fallbacks`
    site: Name | None = None  # the name of a real site that refuses

    @contextmanager
    def recording(self, client: str) -> Iterator[None]:
        """One client's failure is reported, and the node's other clients go on."""
        try:
            yield
        except Exception as error:
            logger.debug("%s failed", client, exc_info=True)
            kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
            self.errors[client] = f"{kind}{error}{users_line(error) if kind else ''}"


def record_of(arrays: Mapping[str, np.ndarray]) -> ArrayRecord:
    return ArrayRecord({name: Array(array) for name, array in arrays.items()})


def own_record(client: str) -> str:
    return f"client:{client}"


def pack(header: BaseModel, records: Mapping[str, ArrayRecord] | None = None) -> RecordDict:
    content = RecordDict({"header": ConfigRecord({"json": header.model_dump_json()})})
    for key, record in (records or {}).items():
        if record:
            content[key] = record
    return content


def header_of(content: RecordDict, key: str = "header") -> str:
    return str(content[key]["json"])


def size_of(content: RecordDict, key: str) -> int:
    record = content.get(key)
    return sum(len(a.data) for a in record.values()) if isinstance(record, ArrayRecord) else 0


def arrays_of(content: RecordDict, key: str) -> Arrays:
    """Flower reads these with NumPy and never unpickles."""
    record = content.get(key)
    if not isinstance(record, ArrayRecord):
        return {}
    return {name: record[name].numpy() for name in sorted(record)}
