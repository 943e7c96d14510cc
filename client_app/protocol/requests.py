"""This module defines all that the server sends to a node."""

from typing import Annotated, ClassVar, Generic, Literal, Self, TypeVar

from pydantic import (
    AwareDatetime,
    Field,
)

from client_app.protocol.fields import (
    MAX_NAMES,
    SHARED,
    CarriedState,
    Line,
    Model,
    Owner,
    TaskNumber,
    own_key,
)
from continual.calibration import Calibration
from continual.data.history import TaskRecord
from continual.data.tables.rules import TableRules
from continual.data.types import Scaling, Spec
from continual.privacy.score_shares import HeldOut
from continual.state import State
from faircfl.config.fields import Count, Epsilon, Fraction
from faircfl.config.schema import Config, EncoderPrecision, Plugin, Scenario, SetupOptions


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
    progress: Fraction = 0.0  # the share of the task's rounds that has passed


class Wanted(Model):
    """The server wants these releases of one split of a period; see `score_shares.SHARES`."""

    task: TaskNumber
    split: HeldOut
    purposes: list[str]


class ScoringTurn(Turn):
    """A turn at scoring also names the client's earlier tasks."""

    earlier_tasks: list[int]
    # With this, the answer is `NoisyScores`. A private real site gives no other, even without it.
    wanted: list[Wanted] | None = None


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
