"""The keys of a run's configuration, with their defaults."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, model_validator

from faircfl.config.fields import Count, Fraction, Positive, Share, Weight, Whole

# A group's entry: `name`, `_target_` and that target's options. See `faircfl.config.plugins`.
Plugin = dict[str, Any]
Device = Literal["auto", "cpu", "cuda", "mps"]
Precision = Literal["auto", "float32", "bfloat16", "gpu"]
EncoderPrecision = Literal["auto", "float32", "bfloat16"]

PLUGIN_GROUPS = ("data", "model", "method", "strategy")
GROUPS = (*PLUGIN_GROUPS, "scenario", "engine", "experiment", "control")
# Keys that say how a run is carried out, not what it is. They may change when it resumes.
OPERATIONAL = (
    "output", "device", "threads", "workers", "engine", "faults", "callbacks", "plugin_path",
    "service", "poll_seconds",
)  # fmt: skip


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Scenario(Section):
    """Clients, picks, tasks, their classes and their rounds follow the data unless they are set."""

    kind: Literal["class", "task", "domain"] = "class"  # what is incremental
    clients: Count = 5
    clients_per_round: Count = 3
    tasks: Count = 5  # for each client
    classes_per_task: Count | None = 2  # None divides all classes among the tasks
    rounds_per_task: Count = 10  # at a real site, the fewest rounds that a task lasts
    rounds: Count | None = None  # in all; None is tasks × rounds_per_task
    # own: each client draws its classes; shared: one sequence; shuffled: its tasks reordered
    order: Literal["own", "shared", "shuffled"] = "own"
    classes: Count | None = None  # use only this many of the data's classes
    shift: Literal["auto", "rotate", "permute", "split"] = "auto"  # what makes a new domain
    dirichlet: Positive | None = None  # concentration of the clients' shares; None shares equally
    deal_tests: bool = True  # with dirichlet, validation and test rows follow those shares
    max_classes: Count | None = None  # the model's capacity; None is what the data holds
    away: Fraction = 0.0  # chance that a simulated client is unreachable in a round
    late: Share = 0.0  # share of the simulated clients that join in the first half of the run
    leave: Share = 0.0  # share of them that leave for good in the second half
    stagger: Whole = 0  # simulated clients change task up to this many rounds late
    trace: str | None = None  # a table of round, client and optionally task: who is reachable when
    # with data.task, all clients are in one period at a time; false starts each with its own first
    follow_periods: bool = True

    @property
    def labels_return(self) -> bool:
        """Whether every task has the same classes, in a new domain."""
        return self.kind == "domain" and self.shift != "split"

    @property
    def total_rounds(self) -> int:
        return self.rounds or self.tasks * self.rounds_per_task

    @model_validator(mode="after")
    def _picks_fit(self) -> Self:
        if self.clients_per_round > self.clients:
            raise ValueError(
                f"scenario.clients_per_round is {self.clients_per_round}, "
                f"but there are only {self.clients} clients; lower it, or raise scenario.clients"
            )
        return self


class Fairness(Section):
    pair_threshold: Weight = 0.1  # a pair is fair under this weighted gap
    round_threshold: Share = 0.8  # a round is fair from this share of fair pairs
    min_similarity: Share = 0.0  # less similar pairs are not judged
    trend_window: Count = 5  # rounds


class Faults(Section):
    timeout: Positive = 3600.0  # seconds for a node to train or evaluate
    query_timeout: Positive = 60.0  # seconds for a node to say that it is there
    join_timeout: Weight = 600.0  # seconds to wait for all clients before starting with fewer
    min_replies: Count = 1  # usable updates that a round needs
    retries: Whole = 2  # further attempts at a round before it is skipped
    retry_pause: Weight = 10.0  # seconds between attempts in a real federation
    max_skipped: Count = 5  # the run stops after this many skipped rounds in a row
    max_backoff: Count = 16  # a failing client sits out 1, 2, 4, ... rounds, up to this many
    max_reply_mb: Positive = 512.0  # larger updates are rejected
    pin_names: bool = True  # a site's name stays with the node that first used it
    accept_changed_data: bool = False  # go on although a task that was used has changed


class Engine(Section):
    name: Literal["local", "ray"]
    nodes: Count | None = None  # of Ray; None is one for each client, up to the cores
    address: str | None = None  # of a Ray cluster, as HOST:PORT or auto; None starts a private one


class SetupOptions(Section):
    """These are the few settings from which the server and every node build a method's `Setup`."""

    kind: Literal["class", "task", "domain"]
    seed: Whole
    rounds: Count
    grouped: bool
    device: Device
    precision: Precision
    threads: Count
    workers: Count | None


class Config(Section):
    seed: Whole = 0
    output: str
    device: Device = "auto"
    # auto: native bfloat16, on a CPU only for a large GAN; a run stores what it came to
    # gpu: bfloat16 wherever a client has a GPU with it
    precision: Precision = "auto"
    # of a pretrained `data.encoder`; auto: bfloat16 on the GPUs and CPUs that have it
    encoder_precision: EncoderPrecision = "auto"
    # the side in pixels at which it sees images; None is its own, and half is 4 times as quick
    encoder_size: Annotated[int, Field(ge=4, le=1024)] | None = None
    threads: Count = 1  # for each tensor operation; results are reproducible at one thread count
    workers: Count | None = None  # clients that train at once; None fills the cores, or 8 streams
    evaluate_on: Literal["test", "validation"] = "test"  # what is scored; validation is for tuning
    experiment: str | None
    control: str | None
    data: Plugin
    model: Plugin
    method: Plugin
    strategy: Plugin
    engine: Engine
    scenario: Scenario = Scenario()
    fairness: Fairness = Fairness()
    faults: Faults = Faults()
    steer_on: Literal["test", "validation"] = "validation"  # what selectors see; test flatters them
    train_alone: bool = False  # each client runs the method by itself; see control=alone
    min_count: Count = 1  # nothing about a smaller class or group leaves a client
    service: bool = False  # the run never finishes, but waits for new data
    poll_seconds: Positive = 600.0  # between a waiting service's looks for new data
    metrics: list[str] = Field(default_factory=list)  # your own, as MODULE.FUNCTION
    callbacks: list[str] = Field(default_factory=list)  # tensorboard, mlflow or MODULE.NAME
    plugin_path: list[str] = Field(default_factory=list)  # folders that hold your own modules
    # By group, the Python objects that the stored form cannot describe.
    _objects: dict[str, Any] = PrivateAttr(default_factory=dict)

    @model_validator(mode="after")
    def _encoder_can_resize(self) -> Self:
        if self.encoder_size and self.data.get("encoder") in (None, "edges"):
            raise ValueError("encoder_size needs a pretrained data.encoder; set it to null")
        return self

    @property
    def objects(self) -> dict[str, Any]:
        return self._objects

    def with_objects(self, objects: dict[str, Any]) -> Self:
        config = self.model_copy()
        config._objects = objects
        return config

    @property
    def steers_apart(self) -> bool:
        """Whether selectors have a log of their own, beside the one that is scored."""
        return self.steer_on != self.evaluate_on

    @property
    def has_groups(self) -> bool:
        return self.data.get("group") is not None

    @property
    def setup_options(self) -> SetupOptions:
        return SetupOptions(
            kind=self.scenario.kind,
            seed=self.seed,
            rounds=self.scenario.total_rounds,
            grouped=self.has_groups,
            device=self.device,
            precision=self.precision,
            threads=self.threads,
            workers=self.workers,
        )

    @model_validator(mode="after")
    def _tuning_sees_no_test_data(self) -> Self:
        if (self.evaluate_on, self.steer_on) == ("validation", "test"):
            raise ValueError("evaluate_on=validation keeps test data unseen; drop steer_on=test")
        return self

    @model_validator(mode="after")
    def _quorum_fits(self) -> Self:
        if self.faults.min_replies > self.scenario.clients_per_round:
            raise ValueError(
                f"faults.min_replies is {self.faults.min_replies}, but only "
                f"{self.scenario.clients_per_round} clients train in a round"
            )
        return self
