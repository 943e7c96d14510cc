"""This module declares every key of a run's configuration, with its default and its meaning.

The options of a method, selector, model or data set are not here, but in its own class.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, field_validator, model_validator

from faircfl.config.fields import Count, Epsilon, Fraction, Positive, Share, Weight, Whole
from faircfl.config.sources import has_natural_tasks

# The entry of a method, selector, model or data set: its `name`, its class as `_target_`, and that
# class's options. `faircfl.config.plugins` builds it.
Plugin = dict[str, Any]
Device = Literal["auto", "cpu", "cuda", "mps"]
Precision = Literal["auto", "float32", "bfloat16", "gpu"]
EncoderPrecision = Literal["auto", "float32", "bfloat16"]
Similarity = Literal["participation", "data"]

DEFAULT_EPSILON = 3.0  # of a real federation, and of a real site's policy

PLUGIN_GROUPS = ("data", "model", "method", "strategy")
GROUPS = (*PLUGIN_GROUPS, "scenario", "engine", "experiment", "control")
# Keys that say how a run is carried out, not what it is. They may change when it resumes.
OPERATIONAL_KEYS = (
    "output", "device", "threads", "workers", "engine", "faults", "callbacks", "plugin_path",
    "service", "poll_seconds",
)  # fmt: skip


class Section(BaseModel):
    """This is the base of a configuration and its sections. They are frozen, and take no extras."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Scenario(Section):
    """The scenario says how the data is dealt out to clients and tasks, and when clients are there.

    `clients`, `clients_per_round`, `tasks`, `classes_per_task` and `rounds_per_task` are fitted to
    the data unless something sets them.
    """

    # What a new task brings. class: new classes. task: new classes, and the model is told the task
    # of each test sample. domain: the same labels on other inputs.
    kind: Literal["class", "task", "domain"] = "class"
    # The number of clients.
    clients: Count = 5
    # How many clients the selector picks to train in each round.
    clients_per_round: Count = 3
    # The number of tasks that each client goes through.
    tasks: Count = 5
    # The number of classes in each task. None divides all the classes among the tasks.
    classes_per_task: Count | None = 2
    # How many rounds a task lasts. At a real site it lasts at least this long.
    rounds_per_task: Count = 10
    # The number of rounds in the whole run. None is tasks × rounds_per_task.
    rounds: Count | None = None
    # The order of the classes. own: each client draws its own. shared: all clients have the same
    # tasks in the same order. shuffled: they have the same tasks, each in an order of its own.
    order: Literal["own", "shared", "shuffled"] = "own"
    # The classes in the order in which the tasks take them, by name or by number from 0. With it,
    # `order` is shared unless it is set. None draws the order from the seed.
    class_order: list[str] | None = None
    # Use only this many of the data's classes. None uses them all.
    classes: Count | None = None
    # How a new domain is made, with kind=domain. rotate: images are turned. permute: the inputs are
    # reordered. split: other classes take the same labels. auto: rotate images, else permute.
    shift: Literal["auto", "rotate", "permute", "split"] = "auto"
    # The concentration of the Dirichlet distribution from which the clients' shares of each class
    # are drawn. A smaller one makes them more unequal. None gives equal shares.
    dirichlet: Positive | None = None
    # With `dirichlet`, whether validation and test samples are dealt out in the same shares.
    deal_tests: bool = True
    # How long a tail of rare classes there is. A client that draws its own classes draws each with
    # a chance in proportion to 1 / rank ** class_skew. 0 makes all classes equally common.
    class_skew: Weight = 0.0
    # The training samples that the median client has of each of its classes. None divides all of a
    # class's samples among the clients that hold it.
    samples_per_class: Count | None = None
    # With `samples_per_class`, the standard deviation of the logarithms of the clients' sizes.
    size_spread: Weight = 0.0
    # The number of classes that the model has room for at first, if the data holds fewer.
    max_classes: Count | None = None
    # The chance that a simulated client is unreachable in a round.
    away: Fraction = 0.0
    # The share of simulated clients that join late, in the first half of the run.
    late: Share = 0.0
    # The share of simulated clients that leave for good, in the second half of the run.
    leave: Share = 0.0
    # Each simulated client changes its tasks up to this many rounds late.
    stagger: Whole = 0
    # The path of a table that says who is reachable when. Its columns are round, client and
    # optionally task.
    trace: str | None = None
    # With `data.task`, whether all clients are in the same period at a time. If not, each begins
    # with its own first period in round 1.
    follow_periods: bool = True
    # Whether the selector is overruled where a client's task would otherwise never be learnt.
    learn_every_task: bool = True
    # The clients of the data that take no part. The final shared model is scored on all their rows.
    held_out: list[str] | None = None

    @property
    def repeats_classes(self) -> bool:
        """Return whether every task has the same classes, in a new domain."""
        return self.kind == "domain" and self.shift != "split"

    @property
    def clients_draw_own_classes(self) -> bool:
        """Return whether each client has tasks of its own, and not those that all share."""
        return self.order == "own" and self.kind != "domain"

    @property
    def total_rounds(self) -> int:
        return self.rounds or self.tasks * self.rounds_per_task

    @field_validator("class_order", "held_out")
    @classmethod
    def _none_if_empty(cls, names: list[str] | None) -> list[str] | None:
        return names or None

    @model_validator(mode="after")
    def _require_one_source_of_classes(self) -> Self:
        if self.class_order and self.order == "own":
            raise ValueError(
                "with scenario.order=own each client draws its classes, so scenario.class_order "
                "needs scenario.order=shared or shuffled"
            )
        if self.class_order and self.classes not in (None, len(self.class_order)):
            raise ValueError(
                f"scenario.class_order lists {len(self.class_order)} classes, but "
                f"scenario.classes is {self.classes}; set that to null"
            )
        return self

    @model_validator(mode="after")
    def _require_scorable_held_out(self) -> Self:
        if self.held_out and len(set(self.held_out)) < len(self.held_out):
            raise ValueError("scenario.held_out names a client twice")
        if self.held_out and self.kind == "task":
            raise ValueError(
                "scenario.kind=task tells the model each sample's task, and a client of "
                "scenario.held_out has none; use scenario.kind=class"
            )
        return self

    @model_validator(mode="after")
    def _require_enough_clients(self) -> Self:
        if self.clients_per_round > self.clients:
            raise ValueError(
                f"scenario.clients_per_round is {self.clients_per_round}, "
                f"but there are only {self.clients} clients; lower it, or raise scenario.clients"
            )
        return self

    @model_validator(mode="after")
    def _refuse_keys_without_effect(self) -> Self:
        if self.class_skew and not self.clients_draw_own_classes:
            raise ValueError(
                "scenario.class_skew needs clients that draw their own classes, with "
                "scenario.order=own and no scenario.kind=domain; or set it to 0"
            )
        if self.size_spread and self.samples_per_class is None:
            raise ValueError(
                "scenario.size_spread needs scenario.samples_per_class; or set it to 0"
            )
        if self.samples_per_class and self.dirichlet:
            raise ValueError(
                "scenario.samples_per_class and scenario.dirichlet both set the clients' sizes; "
                "set one of them to null"
            )
        return self


class Fairness(Section):
    """These thresholds say what the scores DAF and DFF count as fair."""

    # A pair of clients is fair if its DAF or DFF value is below this.
    pair_threshold: Weight = 0.1
    # A round is fair if at least this share of its pairs is fair.
    round_threshold: Share = 0.8
    # Only pairs that are at least this similar are judged.
    min_similarity: Share = 0.0
    # The number of rounds in each half of the trend feature.
    trend_window: Count = 5
    # What makes two clients similar: how they have taken part, or with `data` also how alike their
    # numbers of test samples by label are.
    similarity: Similarity = "participation"


class Privacy(Section):
    """These keys say how much noise the clients add to all that they send."""

    # The ε of differential privacy for each row or person, at δ = 1e-6. A lower one adds more
    # noise. None adds none in a simulation, and is 3 in a real federation.
    epsilon: Epsilon | None = None
    # Whether a real federation adds no noise. Only sites whose policy allows that take part.
    exact: bool = False

    @model_validator(mode="after")
    def _require_one_choice(self) -> Self:
        if self.exact and self.epsilon:
            raise ValueError("privacy.exact=true adds no noise, so drop it or privacy.epsilon")
        return self


class Faults(Section):
    """These keys say how long the server waits for nodes, and how it deals with their failures."""

    # The seconds that a node has to train or to evaluate.
    timeout: Positive = 3600.0
    # The seconds that a node has to say that it is there.
    query_timeout: Positive = 60.0
    # The seconds to wait for all clients to join, before the run starts with fewer.
    join_timeout: Weight = 600.0
    # The number of usable updates that a round needs.
    min_replies: Count = 1
    # How often a round with too few usable updates is tried again, before it is skipped.
    retries: Whole = 2
    # The seconds between those attempts, in a real federation.
    retry_pause: Weight = 10.0
    # The run stops after this many skipped rounds in a row.
    max_skipped: Count = 5
    # A client that keeps failing sits out 1, 2, 4, ... rounds, up to this many.
    max_backoff: Count = 16
    # An update of more megabytes than this is rejected.
    max_reply_mb: Positive = 512.0
    # Whether a site's name stays with the node that first used it.
    pin_names: bool = True
    # Whether to go on although used data has changed, and the method cannot correct it.
    accept_changed_data: bool = False
    # Whether to learn a period that repeats another's rows, as a cohort that never changes does.
    accept_duplicates: bool = False


class Engine(Section):
    """The engine is what runs a simulation's clients."""

    # local: this process. ray: Flower's Simulation Runtime, on Ray.
    name: Literal["local", "ray"]
    # The number of Flower nodes on Ray. None is one for each client, as far as there are cores.
    nodes: Count | None = None
    # The Ray cluster to join, as HOST:PORT or auto. None starts a private one.
    address: str | None = None


class SetupOptions(Section):
    """These are the few settings from which the server and every node build a method's `Setup`."""

    kind: Literal["class", "task", "domain"]
    seed: Whole
    rounds: Count
    grouped: bool
    natural_tasks: bool
    device: Device
    precision: Precision
    threads: Count
    workers: Count | None


class Config(Section):
    """A config is the whole configuration of one run, validated and frozen.

    Each attribute is a key that an override can set, and the comment above it explains it.
    `faircfl run --show` prints them all with their values.
    """

    # All of the run's randomness derives from this number.
    seed: Whole = 0
    # The run folder. If it is not set, a new one is made under runs/.
    output: str
    # Where to train. auto takes a CUDA GPU if there is one, and else the CPU.
    device: Device = "auto"
    # The number format of training. gpu: bfloat16 wherever a client has a GPU that supports it.
    # auto: bfloat16 where the hardware supports it, but on a CPU only for a large GAN. A run
    # settles auto when it begins, and stores the result.
    precision: Precision = "auto"
    # The number format of a pretrained `data.encoder`. auto: bfloat16 where the hardware has it.
    encoder_precision: EncoderPrecision = "auto"
    # The side, in pixels, at which that encoder sees images. None is the encoder's own size, and
    # half of it is about four times as quick.
    encoder_size: Annotated[int, Field(ge=4, le=1024)] | None = None
    # The CPU threads of each tensor operation. Results repeat exactly only with the same number.
    threads: Count = 1
    # How many clients train at once. None fills the CPU's cores, or uses 8 streams of a GPU.
    workers: Count | None = None
    # The split that is scored. Use validation for tuning, so that the test data stays unseen.
    evaluate_on: Literal["test", "validation"] = "test"
    # The chosen file of conf/experiment/, if any.
    experiment: str | None
    # The chosen file of conf/control/, if any.
    control: str | None
    # The data set, with its options.
    data: Plugin
    # The network's architecture, with its options.
    model: Plugin
    # The learning method, with its options.
    method: Plugin
    # The selector that picks each round's clients, with its options.
    strategy: Plugin
    engine: Engine
    scenario: Scenario = Scenario()
    fairness: Fairness = Fairness()
    privacy: Privacy = Privacy()
    faults: Faults = Faults()
    # The split whose results the selector sees. test flatters the selector.
    steer_on: Literal["test", "validation"] = "validation"
    # Whether each client runs the method by itself and shares nothing, as in control=alone.
    train_alone: bool = False
    # Without noise, a client sends nothing about a class or group with fewer samples than this.
    min_count: Count = 1
    # Whether the run waits for new data after its last round, and so never finishes.
    service: bool = False
    # The seconds between a waiting service's looks for new data.
    poll_seconds: Positive = 600.0
    # Your own metrics, each as MODULE.FUNCTION.
    metrics: list[str] = Field(default_factory=list)
    # The callbacks that follow the run: tensorboard, mlflow, or your own as MODULE.NAME.
    callbacks: list[str] = Field(default_factory=list)
    # The folders that hold your own modules. A run adds those in which it found them.
    plugin_path: list[str] = Field(default_factory=list)

    _objects: dict[str, Any] = PrivateAttr(default_factory=dict)

    @property
    def objects(self) -> dict[str, Any]:
        """Return, by group, the parts that were given as Python objects. They are never stored."""
        return self._objects

    def with_objects(self, objects: dict[str, Any]) -> Self:
        """Return a copy of this config that carries other Python objects.

        Args:
            objects: by group (`data`, `model`, `method` or `strategy`), the object that the
                group's entry describes.
        """
        config = self.model_copy()
        config._objects = objects
        return config

    @property
    def steers_apart(self) -> bool:
        """Return whether the selector has a log of its own: of another split, or noisy."""
        return self.steer_on != self.evaluate_on or self.epsilon is not None

    @property
    def epsilon(self) -> float | None:
        """Return the ε of the clients' noise, or None. A client that trains alone needs none."""
        return None if self.train_alone else self.privacy.epsilon

    @property
    def has_groups(self) -> bool:
        """Return whether the data assigns its samples to groups, through `data.group`."""
        return self.data.get("group") not in (None, [], ())

    @property
    def setup_options(self) -> SetupOptions:
        """Return the settings from which a method's `Setup` is built."""
        return SetupOptions(
            kind=self.scenario.kind,
            seed=self.seed,
            rounds=self.scenario.total_rounds,
            grouped=self.has_groups,
            natural_tasks=has_natural_tasks(self.data),
            device=self.device,
            precision=self.precision,
            threads=self.threads,
            workers=self.workers,
        )

    @model_validator(mode="after")
    def _require_encoder_for_size(self) -> Self:
        if self.encoder_size and self.data.get("encoder") in (None, "edges"):
            raise ValueError("encoder_size needs a pretrained data.encoder; set it to null")
        return self

    @model_validator(mode="after")
    def _refuse_small_cells_with_noise(self) -> Self:
        if self.privacy.epsilon and self.min_count > 1:
            raise ValueError(
                "min_count has no use under privacy, whose noise hides small counts. Drop it, or "
                "in a real federation set privacy.exact=true"
            )
        return self

    @model_validator(mode="after")
    def _keep_test_data_from_tuning(self) -> Self:
        if self.evaluate_on == "validation" and self.steer_on == "test":
            raise ValueError("evaluate_on=validation keeps test data unseen; drop steer_on=test")
        return self

    @model_validator(mode="after")
    def _require_enough_picks(self) -> Self:
        if self.faults.min_replies > self.scenario.clients_per_round:
            raise ValueError(
                f"faults.min_replies is {self.faults.min_replies}, but only "
                f"{self.scenario.clients_per_round} clients train in a round"
            )
        return self
