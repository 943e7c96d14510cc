"""This module defines all that a node sends to the server."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Generic, Literal, NamedTuple, Self, TypeVar

from pydantic import (
    Field,
    SerializeAsAny,
    model_validator,
)

from client_app.causes import Cause, SiteError, explanation_of
from client_app.out_of_memory import explaining_memory
from client_app.protocol.fields import (
    MAX_COUNT,
    CarriedState,
    GroupName,
    Model,
    Name,
    Names,
    Owner,
    Tally,
    TaskNumber,
    own_key,
)
from continual.data.names import MAX_CLASSES
from continual.data.types import Spec
from continual.privacy.score_shares import HeldOut
from continual.privacy.small_cells import HeldBack
from continual.state import State
from faircfl.config.fields import Epsilon
from faircfl.core.errors import Diverged, UserError
from faircfl.core.notes import Note
from faircfl.core.places import traceback_of, user_code_location

logger = logging.getLogger(__name__)

# `rejected` is for an update that the server cannot use, and `timeout` for a node that was silent.
FailureKind = Literal["error", "diverged", "rejected", "timeout"]


class Failure(Model):
    """A failure says why a client, or a whole node, gave no usable answer.

    Attributes:
        text: the whole message. A real site sends none.
        kind: how the server deals with it.
        cause: the code that a real site sends in place of the text.
        traceback: that of a bug, which stops a simulation. A real site sends none.
    """

    text: str
    kind: FailureKind = "error"
    cause: Cause = "fault"
    traceback: str = ""

    @classmethod
    def of(cls, error: Exception, usual_cause: Cause) -> Self:
        """Describe an exception. One that is not meant for users is taken to be a bug.

        Args:
            error: the exception.
            usual_cause: the code of a `UserError` that has none of its own.
        """
        if isinstance(error, Diverged):
            return cls(text=str(error), kind="diverged", cause="diverged")
        if isinstance(error, UserError):
            cause = error.cause if isinstance(error, SiteError) else usual_cause
            return cls(text=str(error), cause=cause)
        text = f"{type(error).__name__}: {error}{user_code_location(error)}"
        return cls(text=text, traceback=traceback_of(error))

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
    label_samples: list[Tally] = Field(default_factory=list)  # those of each of `labels`
    period: Name | None = None  # the task's name, where the data gives one
    waiting: Tally = 0  # the number of later tasks whose data has arrived
    shifted: Names = Field(default_factory=list)  # columns that drifted, if the task begins now
    last_tick: Tally | None = None  # after which a simulation's clock may end the task
    revisions: list[Revision] = Field(default_factory=list)
    gone: dict[int, Name] = Field(default_factory=dict)  # periods whose data was deleted
    min_count: Annotated[Tally, Field(ge=1)] = 1
    held_back: Annotated[list[HeldBack], Field(max_length=3)] = Field(default_factory=list)
    # Under privacy, the labels and samples follow from noisy counts, and these two are set.
    epsilon: Epsilon | None = None  # which the site's policy may have lowered
    public_labels: Annotated[list[Name], Field(max_length=MAX_CLASSES)] = Field(
        default_factory=list
    )
    rows_may_recur: bool = False  # it has let this private run's periods repeat rows
    passed_over: Names = Field(default_factory=list)  # periods whose budget it found used up now

    @model_validator(mode="after")
    def _require_sound_tasks(self) -> Self:
        if self.task not in self.gone and not (self.labels and self.samples):
            raise ValueError("a task needs labels and samples")
        counts = self.label_samples
        if counts and (len(counts), sum(counts)) != (len(self.labels), self.samples):
            raise ValueError("the samples of the labels must add up to those of the task")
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


class NoisyValues(Model):
    """These are the values of a `continual.privacy.scores.NoisyTable`."""

    values: list[list[Annotated[float, Field(ge=-MAX_COUNT, le=MAX_COUNT)]]]
    deviation: Annotated[float, Field(gt=0, le=MAX_COUNT)]
    round: int  # in which they were drawn, which is an earlier one if they were asked for before


class NoisyPeriod(Model):
    """A noisy period holds the `Wanted` releases, and always the totals.

    Its counts have a row for each of `labels` and a column for each of `groups`, held or not.
    """

    task: TaskNumber
    split: HeldOut
    period: Name | None
    labels: Annotated[list[Name], Field(min_length=1, max_length=MAX_CLASSES)]
    groups: Annotated[list[GroupName], Field(min_length=1)]
    held: list[Name]  # the task's labels, as its noisy training counts tell them
    releases: dict[Name, NoisyValues]


class NoisyScores(Model):
    """Under privacy, these take the place of `Counts`, `Evaluation` and `Margins`."""

    periods: list[NoisyPeriod]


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
