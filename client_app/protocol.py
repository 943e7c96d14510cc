"""This module defines every request that the server sends, and every reply that a node gives.

A node hosts one client at a real site, and many in a simulation. It gets one request for all of
its clients, and sends one reply. `wire` puts these types into Flower's messages.

A new field of a reply needs a rule in `outbox.RULES`, or the reply cannot be sent.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, ClassVar, Generic, Literal, NamedTuple, Self, TypeVar

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    SerializeAsAny,
    model_validator,
)

from client_app.causes import Cause, SiteError, explanation_of
from client_app.out_of_memory import explaining_memory
from continual.calibration import Calibration
from continual.data.history import TaskRecord
from continual.data.names import MAX_CLASSES, MAX_NAME, has_control_character, printable
from continual.data.tables.rules import TableRules
from continual.data.types import Scaling, Spec
from continual.privacy.small_cells import HeldBack
from continual.state import State
from faircfl.config.fields import Count, Epsilon
from faircfl.config.schema import Config, EncoderPrecision, Plugin, Scenario, SetupOptions
from faircfl.core.errors import Diverged, UserError
from faircfl.core.notes import Note
from faircfl.core.places import user_code_location

MAX_COUNT = 10**9
MAX_TASK = 10**5
MAX_NAMES = 100
SHARED = "shared"  # the key of the state that all of a request's clients get

logger = logging.getLogger(__name__)


def _require_printable(text: str) -> str:
    if has_control_character(text):
        raise ValueError("a name may hold no control character")
    return text


def _as_state(given: object) -> State:
    if isinstance(given, State):
        return given
    if isinstance(given, dict):
        return State(values=given)
    raise ValueError("a state's values must be a JSON object")


GroupName = Annotated[str, Field(max_length=MAX_NAME), AfterValidator(_require_printable)]
Name = Annotated[GroupName, Field(min_length=1)]
Names = Annotated[list[Name], Field(max_length=MAX_NAMES)]
Line = Annotated[str, Field(max_length=2000)]
Tally = Annotated[int, Field(ge=0, le=MAX_COUNT, strict=True)]
TaskNumber = Annotated[int, Field(ge=1, le=MAX_TASK, strict=True)]
Owner = Literal["shared", "personal"]  # whose model it is
# Only a state's values are in a message's JSON. Its arrays travel beside that; see `states`.
CarriedState = Annotated[State, PlainValidator(_as_state), PlainSerializer(lambda s: s.values)]


def as_names(texts: Sequence[str]) -> list[str]:
    """Return these texts cut down to what a field of the type `Names` can carry."""
    return [printable(text)[:MAX_NAME] or "(unnamed)" for text in texts[:MAX_NAMES]]


def own_key(client: str) -> str:
    """Return the key of the state that belongs to one client of a message."""
    return f"client:{client}"


class Model(BaseModel):
    """This is the base of all that travels. A field that is not declared is refused."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    def states(self) -> dict[str, State]:
        """Return, by key, the states whose arrays travel beside this message's JSON."""
        return {}


# What the server sends


class Simulation(Model):
    """A simulated node needs these settings to deal out the data and to keep clients' states."""

    scenario: Scenario
    run_folder: str
    plugin_path: list[str]
    # For each client whose data names its periods, those that earlier sessions have begun.
    histories: dict[str, list[TaskRecord]] = Field(default_factory=dict)


class SiteTask(Model):
    """The task is all that a node is told about a run's settings.

    The server keeps the rest to itself: its paths, its selector, its thresholds and its timeouts.
    """

    data: Plugin
    model: Plugin
    method: Plugin
    setup: SetupOptions
    encoder_precision: EncoderPrecision
    encoder_size: int | None
    max_classes: int | None
    scored_split: Literal["test", "validation"]
    steers_apart: bool  # whether the selector needs counts on validation data too
    train_alone: bool
    epsilon: Epsilon | None  # None asks for exact replies; a site's policy may demand less
    min_count: Count  # a site's own policy may demand more
    accept_duplicates: bool
    tables: TableRules
    simulation: Simulation | None  # None for real sites

    @classmethod
    def for_sites(cls, config: Config, tables: TableRules | None = None) -> Self:
        """Return the task of a run's real sites, each of which knows where its own data is."""
        data = {key: value for key, value in config.data.items() if key not in ("path", "schema")}
        return cls._of(config, data, tables, simulation=None)

    @classmethod
    def for_simulation(
        cls,
        config: Config,
        tables: TableRules | None = None,
        histories: dict[str, list[TaskRecord]] | None = None,
    ) -> Self:
        """Return the task of a run's simulated nodes."""
        simulation = Simulation(
            scenario=config.scenario,
            run_folder=config.output,
            plugin_path=config.plugin_path,
            histories=histories or {},
        )
        return cls._of(config, config.data, tables, simulation)

    @classmethod
    def _of(
        cls,
        config: Config,
        data: Plugin,
        tables: TableRules | None,
        simulation: Simulation | None,
    ) -> Self:
        return cls(
            data=data,
            model=config.model,
            method=config.method,
            setup=config.setup_options,
            encoder_precision=config.encoder_precision,
            encoder_size=config.encoder_size,
            max_classes=config.scenario.max_classes,
            scored_split=config.evaluate_on,
            steers_apart=config.steers_apart,
            train_alone=config.train_alone,
            epsilon=config.epsilon,
            min_count=config.min_count,
            accept_duplicates=config.faults.accept_duplicates,
            tables=tables or TableRules(),
            simulation=simulation,
        )


class Agreement(Model):
    """The agreement is what all clients must have in common to train one model."""

    spec: Spec
    scaling: Scaling
    capacity: int  # the number of the model's outputs
    labels: list[str] = Field(default_factory=list)  # a class is known by its place here
    known: list[int] = Field(default_factory=list)  # the classes that have been trained on


class Progress(Model):
    """A roll call tells each client how far the server knows it to have come."""

    task: int  # 0 before its first
    period: str | None = None  # that task's name
    is_learnt: bool = True  # whether the server has accepted an update on it
    tick: int  # this round's number on the scenario's clock; see `strategies.schedule`
    # Whether it may begin its next task. None leaves that to the scenario's schedule.
    advance: bool | None


class Turn(Model):
    """A turn says which task a client works on, and from which of its stored states."""

    task: int
    # The rounds whose state the server accepted and may yet return to. The last is current.
    versions: list[int]


class TrainingTurn(Turn):
    """A turn at training also carries what the method sends to this client alone."""

    instructions: CarriedState
    corrects: bool = False  # whether the task's data replaces what the client has trained on


class ScoringTurn(Turn):
    """A turn at scoring also names the client's earlier tasks."""

    earlier_tasks: list[int]


class Request(Model):
    """This is the base of the requests. Each has its own type of Flower message."""

    message_type: ClassVar[str]

    run: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
    round: int
    task: SiteTask

    def client_names(self) -> list[str]:
        """Return the clients that the node is asked about."""
        return []


Asked = TypeVar("Asked", bound=Model)


class ClientsRequest(Request, Generic[Asked]):
    """This is the base of the requests that a node answers client by client, in a `Reply`."""

    clients: dict[str, Asked]

    def client_names(self) -> list[str]:
        return list(self.clients)


class HelloRequest(Request):
    """The server asks a new node whom it hosts. The reply is a `Hello`."""

    message_type = "query.hello"

    withdrawn: list[str] = Field(default_factory=list)  # simulated clients whose data is not used


class RollCallRequest(ClientsRequest[Progress]):
    """The server asks who is reachable. Each client that is answers with its `Presence`."""

    message_type = "query.roll_call"


class TrainRequest(ClientsRequest[TrainingTurn]):
    """The server asks the picked clients to train. Each answers with its `Training`."""

    message_type = "train"

    agreement: Agreement
    shared: CarriedState

    def states(self) -> dict[str, State]:
        own = {own_key(client): turn.instructions for client, turn in self.clients.items()}
        return {SHARED: self.shared} | own


class ScoringRequest(ClientsRequest[ScoringTurn]):
    """This is the base of the requests that bring a model to be scored."""

    agreement: Agreement
    model: CarriedState
    # Where a model has one, its answer is the likeliest label and not the highest score.
    calibrations: dict[Owner, Calibration] = Field(default_factory=dict)

    def states(self) -> dict[str, State]:
        return {SHARED: self.model}


class PreviewRequest(ScoringRequest):
    """The server asks clients to score a new task before they train on it, in `Counts`."""

    message_type = "evaluate.preview"


class CalibrateRequest(ScoringRequest):
    """The server asks clients how sure a model is of their validation samples, in `Margins`."""

    message_type = "evaluate.calibrate"


class EvaluateRequest(ScoringRequest):
    """The server asks clients to score all their tasks. Each answers with its `Evaluation`."""

    message_type = "evaluate"

    # Answering the next round's roll call now saves a real site a message.
    next_roll_call: dict[str, Progress] = Field(default_factory=dict)


class NoticeRequest(Request):
    """The server gives a real site a line for its own log. The reply is an `Acknowledgement`."""

    message_type = "query.notice"

    text: Line


class ModelRequest(Request):
    """The server gives a real site a numbered model to keep. The reply is an `Acknowledgement`."""

    message_type = "query.model"

    number: Annotated[int, Field(ge=1, lt=10**6)]
    model: CarriedState  # the contents of its file, which name no other site

    def states(self) -> dict[str, State]:
        return {SHARED: self.model}


class Receipt(Model):
    """A receipt is the server's word on what it has done about a site's withdrawal.

    Attributes:
        time: when it did so.
        removed: a phrase for each kind of thing that it has removed.
        stays: a phrase for each that it could not remove, or keeps.
    """

    time: AwareDatetime
    removed: Annotated[list[Line], Field(max_length=MAX_NAMES)]
    stays: Annotated[list[Line], Field(max_length=MAX_NAMES)]


class ReceiptRequest(Request):
    """The server gives a withdrawn site its receipt. The reply is an `Acknowledgement`."""

    message_type = "query.receipt"

    receipt: Receipt


REQUESTS = (
    HelloRequest,
    RollCallRequest,
    TrainRequest,
    PreviewRequest,
    CalibrateRequest,
    EvaluateRequest,
    NoticeRequest,
    ModelRequest,
    ReceiptRequest,
)


# What a node sends

# `rejected` is for an update that the server cannot use, and `timeout` for a node that was silent.
FailureKind = Literal["error", "diverged", "rejected", "timeout"]


class Failure(Model):
    """A failure says why a client, or a whole node, gave no usable answer.

    Attributes:
        text: the whole message. A real site sends none.
        kind: how the server deals with it.
        cause: the code that a real site sends in place of the text.
    """

    text: str
    kind: FailureKind = "error"
    cause: Cause = "fault"

    @classmethod
    def of(cls, error: Exception, usual_cause: Cause) -> Self:
        """Describe an exception. One that is not meant for users also gets its type and place.

        Args:
            error: the exception.
            usual_cause: the code of a `UserError` that has none of its own.
        """
        if isinstance(error, Diverged):
            return cls(text=str(error), kind="diverged", cause="diverged")
        if isinstance(error, UserError):
            cause = error.cause if isinstance(error, SiteError) else usual_cause
            return cls(text=str(error), cause=cause)
        return cls(text=f"{type(error).__name__}: {error}{user_code_location(error)}")

    @property
    def explanation(self) -> str:
        """This is what the server can say of the failure."""
        return self.text or explanation_of(self.cause)


class Refusal(Model):
    """A refusal is the reply of a node that cannot handle a request at all."""

    failure: Failure
    site: Name | None = None  # a real site's name, which the server may not know yet


class Acknowledgement(Model):
    """An acknowledgement is the reply that says nothing."""


class PartitionRow(NamedTuple):
    """A row of the partition counts the samples of one class in one task of one client."""

    client: str
    task: int
    class_: str
    train: Tally
    validation: Tally | None  # None where a real site has not told
    test: Tally | None


class SimulatedData(Model):
    """A simulation describes its data in full, because nothing leaves the machine."""

    population: Tally  # all its clients, on any node
    notes: list[Note]
    partition: list[PartitionRow]
    categories: dict[str, dict[str, Tally]]  # for each column, the rows with each category
    first_periods: dict[str, Tally]  # the period in which each client begins


class Hello(Model):
    """A node introduces the clients that it hosts, and the form of their data."""

    spec: Spec
    class_count: Annotated[int, Field(ge=0, le=10**5)]
    # For each client: the count, mean and squared deviations of each column in its first task.
    moments: dict[Name, list[list[float]]]
    # The fingerprint of the key by which a real site splits its tables, if it has one.
    split_key: Annotated[str, Field(pattern="^[0-9a-f]{16}$")] | None = None
    simulated: SimulatedData | None = None


class Revision(Model):
    """A client describes one of its periods whose data has changed since it first read that."""

    task: TaskNumber
    number: Tally  # of the data as it is now, from 0; see `TaskRecord.revision`
    period: Name
    labels: Annotated[list[Name], Field(min_length=1)]
    samples: Annotated[Tally, Field(ge=1)]  # for training


class Presence(Model):
    """A reachable client describes the task that it is in, and what became of its earlier ones."""

    task: TaskNumber
    labels: list[Name]  # there are none if the task is `gone`
    samples: Tally  # for training
    period: Name | None = None  # the task's name, where the data gives one
    waiting: Tally = 0  # the number of later tasks whose data has arrived
    shifted: Names = Field(default_factory=list)  # columns that drifted, if the task begins now
    last_tick: Tally | None = None  # after which a simulation's clock may end the task
    revisions: list[Revision] = Field(default_factory=list)
    gone: dict[int, Name] = Field(default_factory=dict)  # periods whose data was deleted
    min_count: Annotated[Tally, Field(ge=1)] = 1
    held_back: Annotated[list[HeldBack], Field(max_length=3)] = Field(default_factory=list)
    # Under privacy, `labels` and `samples` follow from noisy counts, and these two are set.
    epsilon: Epsilon | None = None  # which the site's policy may have lowered
    public_labels: Annotated[list[Name], Field(max_length=MAX_CLASSES)] = Field(
        default_factory=list
    )

    @model_validator(mode="after")
    def _require_sound_tasks(self) -> Self:
        if self.task not in self.gone and not (self.labels and self.samples):
            raise ValueError("a task needs labels and samples")
        if max([*self.gone, *(each.task for each in self.revisions)], default=0) > self.task:
            raise ValueError("only a task that has begun can be gone or revised")
        return self


class Training(Model):
    """A client that has trained sends the method's update, and its loss if the method has one."""

    update: CarriedState
    loss: float | None = None


class Counts(Model):
    """A client counts its correct answers and its samples, by class and within that by group."""

    counts: dict[Name, tuple[Tally, Tally]]
    groups: dict[Name, dict[GroupName, tuple[Tally, Tally]]] = Field(default_factory=dict)


class Evaluation(Counts):
    """An evaluation is the counts that are scored, and all else that the server derives from."""

    steering: Counts | None = None  # on validation data, where that is not what is scored
    # For each class, the correct answers if only the client's own labels may be given.
    own: dict[Name, Tally] = Field(default_factory=dict)
    # With two labels: for each of them, its samples in each bin of scores.
    bins: tuple[dict[int, Tally], dict[int, Tally]] | None = None
    gone: list[TaskNumber] = Field(default_factory=list)  # tasks whose data is not there to score


class Margins(Model):
    """A client sends the `continual.calibration.MarginCounts` of each model that it has."""

    margins: dict[Owner, dict[int, dict[int, tuple[Tally, Tally]]]]
    training: dict[int, Tally] = Field(default_factory=dict)  # its training samples, by class


Answer = TypeVar("Answer")


class Reply(Model, Generic[Answer]):
    """A reply holds an answer or an error for each client of a request.

    At a roll call, a client that has neither is away.
    """

    answers: dict[str, Answer] = Field(default_factory=dict)
    errors: dict[str, Failure] = Field(default_factory=dict)
    lost_states: dict[str, Failure] = Field(default_factory=dict)  # these clients start afresh
    fallbacks: list[str] = Field(default_factory=list)  # see `continual.runtime.fallbacks`

    def states(self) -> dict[str, State]:
        answers = self.answers.items()
        return {own_key(c): answer.update for c, answer in answers if isinstance(answer, Training)}

    @contextmanager
    def catching(self, client: str, usual_cause: Cause = "method") -> Iterator[None]:
        """Record an exception as this client's error, so that the node's other clients go on."""
        try:
            with explaining_memory():
                yield
        except Exception as error:
            logger.debug("%s failed", client, exc_info=True)
            self.errors[client] = Failure.of(error, usual_cause)


class EvaluationReply(Reply[Answer], Generic[Answer]):
    """The reply to an `EvaluateRequest` may hold the answers to the next roll call too."""

    next_roll_call: SerializeAsAny[Reply[Any]] | None = None


Response = Hello | Reply[Any] | Acknowledgement | Refusal
