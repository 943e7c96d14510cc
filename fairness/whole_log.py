"""Everything that one log says, as tables."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from faircfl.core.limits import MAX_GROUPS
from fairness.arrays import Columns, columns_of, optional, plain_rows
from fairness.design import Design
from fairness.engine import Engine, Scored, round_score
from fairness.figures import BUILT_IN, by_name
from fairness.groups import Gap, gaps, group_counts, overall_gap
from fairness.log import FEW_TEST_SAMPLES, GROUP, LogError, check_log
from fairness.metrics import Metric
from fairness.scores import SCORES, RoundScore, round_ratios
from fairness.summary import Summary, fair_shares, summarise
from fairness.thresholds import Thresholds

# A model must beat the best constant answer by this much to count as having learnt.
LEAST_LEAD = 0.01


class Informative(NamedTuple):
    """The informative rounds with a defined ρ, and how many of them were fair."""

    fair: int
    rounds: int

    def __str__(self) -> str:
        return f"{self.fair:,} of {self.rounds:,}"


@dataclass(frozen=True, eq=False)
class Audit:
    """Everything that one log says. Undefined values in the tables are NaN.

    Attributes:
        thresholds: the parameters that were used.
        summary: the federation's figures, as the thesis defines them. `figures` has them all.
        rounds: a row for each round after round 0: round, task, clients, accuracy (the mean of
            their pooled accuracies), worst_accuracy, daf, dff, still, uniform, informative, and
            each of the user's per-round metrics.
        history: a row for each present client in each round: round, client, task, selected,
            accuracy, accuracy_change, forgetting, wait, evaluated (its classes), still and the
            six features.
        clients: indexed by name: average_accuracy, forgetting (its latest), selections, rounds,
            longest_wait.
        classes: the latest evaluation of each class of each client: client, class, class_task,
            initial_accuracy, accuracy, forgetting, fewest_samples.
        task_ends: each client's last evaluation in each of its tasks: round, client, task, class,
            class_task, correct, total, accuracy.
        log: the rows that were scored.
        metrics: the user's metrics, by name.
        design: how the test samples were laid out, where that is known.
    """

    thresholds: Thresholds
    summary: Summary
    rounds: pd.DataFrame
    history: pd.DataFrame
    clients: pd.DataFrame
    classes: pd.DataFrame
    task_ends: pd.DataFrame = field(default_factory=pd.DataFrame)
    log: pd.DataFrame = field(default_factory=pd.DataFrame)
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    design: Design | None = None

    @classmethod
    def of(cls, scored: Scored, thresholds: Thresholds, metrics: Mapping[str, Metric]) -> "Audit":
        """The tables of a whole log that the engine has scored."""
        rows, history = pd.DataFrame(scored.outcomes), pd.DataFrame(scored.history)
        rounds = pd.DataFrame(scored.rounds)
        rounds = rounds[rounds["round"] > 0].reset_index(drop=True)
        by_client = history.assign(scored=history["round"] > 0).groupby("client")
        clients = by_client.agg(
            selections=("selected", "sum"), rounds=("scored", "sum"), longest_wait=("wait", "max")
        )
        columns = ["round", "client", "task", "class", "class_task", "correct", "total", "accuracy"]
        task_ends = _latest(rows, ["client", "task"])[columns].reset_index(drop=True)
        summary = summarise(task_ends, clients, rounds, thresholds)
        clients.insert(0, "forgetting", by_client["forgetting"].last(skipna=False))
        clients.insert(0, "average_accuracy", pd.Series(summary.client_accuracy, dtype=np.float64))
        tables = (rounds, history, clients, _latest_classes(rows), task_ends)
        return cls(thresholds, summary, *tables, pd.DataFrame(scored.log), metrics)

    @cached_property
    def final(self) -> pd.DataFrame:
        """The rows of `task_ends` that are each client's last evaluation."""
        return _latest(self.task_ends, ["client"])

    @cached_property
    def final_log(self) -> pd.DataFrame:
        """The rows of `log` that are each client's last evaluation, with any groups apart."""
        return _latest(self.log, ["client"])

    @cached_property
    def figures(self) -> dict[str, float | None]:
        """The value of every metric, the built-in ones and the user's, by name."""
        return {name: self.figure(name) for name in (*BUILT_IN, *self.metrics)}

    def figure(self, name: str) -> float | None:
        """One metric's value. That of a per-round metric is its mean over the rounds."""
        metric = BUILT_IN.get(name) or self.metrics[name]
        return optional(self.rounds[name].mean()) if metric.per_round else metric(self)

    def informative(self, score: str, task: int | None = None) -> Informative:
        """How many informative rounds, of the run or of a task, were fair by "daf" or "dff"."""
        rounds = self.rounds if task is None else self.rounds[self.rounds["task"] == task]
        ratios = rounds[score].to_numpy()[rounds["informative"].to_numpy()]
        fair = ratios >= self.thresholds.round_threshold
        return Informative(int(fair.sum()), int((~np.isnan(ratios)).sum()))

    def why_unmeasured(self, score: str) -> str | None:
        """Why no round says anything about fairness by "daf" or "dff"; None if one does."""
        if self.informative(score).rounds:
            return None
        judged = self.rounds[self.rounds[score].notna()]
        if len(judged) and judged["uniform"].all():
            return "all clients had the same test counts whenever they were compared"
        if len(judged):
            return "whenever clients were compared, no test count changed or all had the same ones"
        outcome = self.history["accuracy_change" if score == "daf" else "forgetting"]
        if outcome.groupby(self.history["round"]).count().max() > 1:
            return f"no two clients had a similarity of {self.thresholds.min_similarity:g} or more"
        if self.rounds["clients"].max() == 1:
            return "no round had two clients to compare"
        if score == "daf":
            return "no two clients were both evaluated in two rounds in a row"
        return "no two clients had an earlier task to forget"

    @cached_property
    def gap(self) -> Gap | None:
        """The gap between groups over every client's last evaluation; None without groups."""
        return overall_gap(self.groups) if self._has_groups else None

    @cached_property
    def round_gaps(self) -> pd.DataFrame:
        """The fields of `Gap`, indexed by round."""
        return self._gaps(self.round_groups, "round")

    @cached_property
    def client_gaps(self) -> pd.DataFrame:
        """The fields of `Gap` at each client's last evaluation, indexed by client."""
        return self._gaps(self.client_groups, "client")

    @cached_property
    def groups(self) -> pd.DataFrame:
        """Every client's last evaluation, pooled: label, group, correct, total."""
        return self._group_counts(self.final_log, [])

    @cached_property
    def round_groups(self) -> pd.DataFrame:
        """Like `groups`, for each round."""
        return self._group_counts(self.log[self.log["round"] > 0], ["round"])

    @cached_property
    def client_groups(self) -> pd.DataFrame:
        """Like `groups`, for each client."""
        return self._group_counts(self.final_log, ["client"])

    def under(self, design: Design) -> "Audit":
        """The same log, known to have this design."""
        return replace(self, design=design)

    def round_score(self, number: int) -> RoundScore:
        """One round as `Tracker.update` scored it, with its S, DAF and DFF matrices."""
        log, history, rounds = self._columns
        at = int(np.searchsorted(rounds["round"], number))
        if number not in rounds["round"][at : at + 1]:
            raise LogError(f"the log has no scored round {number}")
        return round_score(log, history, rounds, at)

    def with_min_similarity(self, value: float) -> "Audit":
        """The same log judged with another `min_similarity`, which changes only the ratios."""
        thresholds = replace(self.thresholds, min_similarity=value)
        history = columns_of(self.history[self.history["round"] > 0])
        ratios = round_ratios(history, self.rounds["clients"].to_numpy(), thresholds)
        rounds = self.rounds.assign(**ratios)
        summary = replace(self.summary, temporal_fairness=fair_shares(rounds, thresholds))
        return replace(self, thresholds=thresholds, rounds=rounds, summary=summary)

    def warnings(self) -> list[str]:
        """Reasons, found in the log itself, to doubt its scores."""
        return list(self.doubts.values())

    @cached_property
    def doubts(self) -> dict[str, str]:
        """The warnings, each under its kind."""
        notes = {}
        accuracy, constant = self.summary.average_accuracy, self.figure("constant_accuracy")
        if accuracy is not None and constant is not None and accuracy < constant + LEAST_LEAD:
            notes["constant"] = (
                f"The average accuracy, {accuracy:.1%}, is not a point above the {constant:.1%} "
                "that always giving the same answer scores."
            )
        if self._group_count > MAX_GROUPS:
            notes["many groups"] = (
                f"The column group has {self._group_count:,} values, and the limit is "
                f"{MAX_GROUPS}, so no gap between groups is given."
            )
        elif GROUP in self.log and not self.gap:
            notes["no gap"] = "No label was tested in two groups, so no gap between them is given."
        elif self.gap and (unknown := self.final_log.query("group == ''")["total"].sum()):
            notes["no group"] = f"{unknown:,} test samples have no group, and are in no gap."
        if self.gap and self.design is None and self._has_equal_test_sets():
            notes["shared"] = (
                "All clients have equally many test samples of each class and group. If they are "
                "the same samples, the interval of the gap between groups is too narrow."
            )
        samples = self.classes["fewest_samples"]
        if (few := int((samples < FEW_TEST_SAMPLES).sum())) > 0:
            notes["few samples"] = (
                f"{few} of {len(samples)} client classes have fewer than {FEW_TEST_SAMPLES} test "
                f"samples (the fewest is {samples.min()}), so DAF and DFF are mostly noise."
            )
        starved = int(((self.clients["selections"] == 0) & (self.clients["rounds"] > 0)).sum())
        if starved:
            notes["starved"] = (
                f"{starved} of {len(self.clients)} clients never trained. A starved client is "
                "unlike those that train, so its pairs with them tend to count as fair."
            )
        if partial := int((self.history["evaluated"] < self.history["classes"]).sum()):
            notes["partial"] = (
                f"{partial} of {len(self.history)} evaluations lack a class that the client had "
                "met before, which can hide forgetting. Check for missing rows or a misspelt name."
            )
        return notes

    def to_dict(self) -> dict[str, Any]:
        """The results as plain values for `json.dumps`, with None where undefined."""
        per_round = [name for name, metric in self.metrics.items() if metric.per_round]
        return {
            "rounds": plain_rows(self.rounds[["round", "task", *SCORES, *per_round]]),
            **self.figures,
            **asdict(self.summary),
            "informative": {score: self.informative(score)._asdict() for score in SCORES},
            "informative_rounds": self.rounds["round"][self.rounds["informative"]].tolist(),
            "unmeasured": {score: self.why_unmeasured(score) for score in SCORES},
            "groups": self.gap
            and {
                **self.gap._asdict(),
                "counts": plain_rows(self.groups),
                "by_round": plain_rows(self.round_gaps.reset_index()),
                "by_client": plain_rows(self.client_gaps.reset_index()),
            },
            "thresholds": asdict(self.thresholds),
            "warnings": self.warnings(),
        }

    @cached_property
    def _columns(self) -> tuple[Columns, Columns, Columns]:
        return columns_of(self.log), columns_of(self.history), columns_of(self.rounds)

    @property
    def _has_groups(self) -> bool:
        return 0 < self._group_count <= MAX_GROUPS

    @cached_property
    def _group_count(self) -> int:
        return len(set(self.log[GROUP].unique()) - {""}) if GROUP in self.log else 0

    def _has_equal_test_sets(self) -> bool:
        totals = self.final_log.groupby(["class", GROUP])["total"]
        return bool(totals.size().max() > 1 and totals.nunique().max() == 1)

    def _group_counts(self, rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
        if self._has_groups:
            return group_counts(rows, by, self.design)
        return pd.DataFrame(columns=[*by, "label", GROUP, "correct", "total"])

    def _gaps(self, counts: pd.DataFrame, by: str) -> pd.DataFrame:
        if self._has_groups:
            return gaps(counts, by)
        return pd.DataFrame(columns=[by, *Gap._fields]).set_index(by)


def audit(
    log: pd.DataFrame, thresholds: Thresholds | None = None, metrics: Iterable[Metric] = ()
) -> Audit:
    """Score a whole log, from `read_log` or any table with the same columns.

    Raises:
        LogError: if the table breaks a rule of the log.
    """
    engine, named = Engine(thresholds or Thresholds()), by_name(metrics)
    scored = with_round_metrics(engine.score(columns_of(check_log(log))), named)
    return Audit.of(scored, engine.thresholds, named)


def with_round_metrics(scored: Scored, metrics: Mapping[str, Metric]) -> Scored:
    """Add a column to the rounds for each per-round metric. Round 0 gets no score."""
    wanted = {name: metric for name, metric in metrics.items() if metric.per_round}
    values = {name: np.full(len(scored.rounds["round"]), np.nan) for name in wanted}
    for at in np.flatnonzero(scored.rounds["round"] > 0).tolist() if wanted else ():
        score = round_score(scored.log, scored.history, scored.rounds, at)
        for name, metric in wanted.items():
            values[name][at] = metric(score)
    return replace(scored, rounds=scored.rounds | values)


def _latest(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    return rows[rows["round"] == rows.groupby(keys)["round"].transform("max")]


def _latest_classes(rows: pd.DataFrame) -> pd.DataFrame:
    latest = rows.drop_duplicates("pair", keep="last")
    fewest = rows.groupby("pair")["total"].min().loc[latest["pair"]].to_numpy()
    columns = ["client", "class", "class_task", "initial_accuracy", "accuracy", "forgetting"]
    table = latest[columns].assign(fewest_samples=fewest)
    return table.sort_values(["client", "class_task", "class"], ignore_index=True)
