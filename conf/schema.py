"""The typed form of a run's configuration. The YAML files hold the defaults and explain them."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from conf.fields import Count, Fraction, Positive, Share, Weight, Whole

# A group's entry: `name`, `_target_` and that target's options. See `conf.plugins`.
Plugin = dict[str, Any]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Scenario(Section):
    kind: Literal["class", "task", "domain"] = "class"
    clients: Count = 5
    clients_per_round: Count = 3
    tasks: Count = 5
    classes_per_task: Count = 2
    rounds_per_task: Count = 10
    rounds: Count | None = None
    order: Literal["own", "shared", "shuffled"] = "own"
    classes: Count | None = None
    shift: Literal["auto", "rotate", "permute", "split"] = "auto"
    dirichlet: Positive | None = None
    deal_tests: bool = True
    max_classes: Count | None = None
    away: Fraction = 0.0
    late: Share = 0.0
    stagger: Whole = 0
    trace: str | None = None

    @property
    def total_rounds(self) -> int:
        return self.rounds or self.tasks * self.rounds_per_task

    @model_validator(mode="after")
    def _picks_fit(self) -> Self:
        if self.clients_per_round > self.clients:
            raise ValueError(
                f"scenario.clients_per_round is {self.clients_per_round}, "
                f"but there are only {self.clients} clients (scenario.clients)"
            )
        return self


class Fairness(Section):
    pair_threshold: Weight
    round_threshold: Share
    min_similarity: Share
    trend_window: Count


class Faults(Section):
    timeout: Positive
    query_timeout: Positive
    join_timeout: Weight
    min_replies: Count
    retries: Whole
    retry_pause: Weight
    max_skipped: Count
    max_backoff: Count
    max_reply_mb: Positive
    pin_names: bool


class Engine(Section):
    name: Literal["local", "ray"]
    nodes: Count | None = None


class Config(Section):
    seed: Whole
    output: str
    device: Literal["auto", "cpu", "cuda", "mps"]
    precision: Literal["auto", "float32", "bfloat16"]
    threads: Count
    workers: Count | None
    evaluate_on: Literal["test", "validation"]
    experiment: str | None
    control: str | None
    data: Plugin
    model: Plugin
    method: Plugin
    strategy: Plugin
    engine: Engine
    scenario: Scenario
    fairness: Fairness
    faults: Faults
    steer_on: Literal["test", "validation"] = "validation"
    train_alone: bool = False
    metrics: list[str] = Field(default_factory=list)

    @property
    def steers_apart(self) -> bool:
        """Whether selectors have a log of their own, beside the one that is scored."""
        return self.steer_on != self.evaluate_on

    @property
    def has_groups(self) -> bool:
        return self.data.get("group") is not None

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
