"""This module scores a whole log at once. `audit` returns everything that the log says."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fairness.arrays import Columns, columns_of, none_if_nan, plain_rows
from fairness.design import Design
from fairness.doubts import Doubt, find_doubts
from fairness.engine import Engine, ScoredRounds, round_score_at
from fairness.every_client import rounds_left_behind
from fairness.figures import BUILT_IN, index_metrics, metric_named
from fairness.intervals import Intervals, intervals_of
from fairness.log import LogError, check_log
from fairness.metrics import Metric
from fairness.noise import NOISE_COLUMNS, is_noisy
from fairness.scores import SCORES, RoundScore, round_ratios
from fairness.summary import fair_shares, summarise
from fairness.tables import LogTables, last_round_of
from fairness.thresholds import Thresholds

_BOUNDS = ("daf_low", "daf_high", "dff_low", "dff_high")


class Informative(NamedTuple):
    """This counts the informative `rounds` with a defined ρ, and the `fair` ones among them."""

    fair: int
    rounds: int

    def __str__(self) -> str:
        return f"{self.fair:,} of {self.rounds:,}"


@dataclass(frozen=True, eq=False)
class Audit(LogTables):
    """An audit is everything that one log says: its tables, its figures and its warnings.

    Attributes:
        thresholds: the parameters that the log was scored with.
        summary: the federation's figures, as the thesis defines them. `figures` has them all.
        rounds: a row for each round after round 0. `LogTables` lists the columns of each table.
        history: a row for each present client in each round.
        clients: a row for each client, indexed by name.
        classes: the latest evaluation of each class of each client.
        task_ends: each client's last evaluation in each of its tasks.
        log: the rows that were scored.
        design: how the test samples were laid out; None where that is not known.
        metrics: the user's metrics, by name.
        mixes: the clients' totals by label, which only `similarity=data` keeps.
    """

    metrics: Mapping[str, Metric]
    mixes: Columns = field(default_factory=dict, repr=False)

    @cached_property
    def figures(self) -> dict[str, float | None]:
        """This holds the value of every metric, the built-in ones and the user's, by name."""
        return {name: self.figure(name) for name in (*BUILT_IN, *self.metrics)}

    @cached_property
    def intervals(self) -> Intervals | None:
        """These are the 95% intervals of a log that has privacy noise. An exact log has None."""
        return intervals_of(self) if is_noisy(self.log) and len(self.log) else None

    def figure(self, name: str) -> float | None:
        """Compute one figure of the whole log.

        Args:
            name: the name of a built-in metric, or of one of `metrics`.

        Returns:
            Its value, which for a per-round metric is the mean over the rounds; None if undefined.

        Raises:
            UserError: if no metric has that name.
        """
        metric = metric_named(name, BUILT_IN | dict(self.metrics))
        return none_if_nan(self.rounds[name].mean()) if metric.per_round else metric(self)

    def informative(self, score: str, task: int | None = None) -> Informative:
        """Count the rounds that say something about fairness.

        Args:
            score: "daf" or "dff".
            task: the task whose rounds are counted; None counts the whole log.

        Returns:
            The number of fair informative rounds, and of all those with a defined ρ.
        """
        rounds = self.rounds if task is None else self.rounds[self.rounds["task"] == task]
        ratios = rounds[score].to_numpy()[rounds["informative"].to_numpy()]
        fair = ratios >= self.thresholds.round_threshold
        return Informative(int(fair.sum()), int((~np.isnan(ratios)).sum()))

    def why_unmeasured(self, score: str) -> str | None:
        """Explain why no round says anything about fairness.

        Args:
            score: "daf" or "dff".

        Returns:
            The cause, as a clause; None if there is an informative round.
        """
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
        if is_noisy(self.log):
            return "no two clients had fresh counts of earlier classes in the same round"
        if score == "daf":
            return "no two clients were both evaluated in two rounds in a row"
        return "no two clients had an earlier task to forget"

    def round_score(self, number: int) -> RoundScore:
        """Look up one round.

        Args:
            number: the round, from 1.

        Returns:
            Its scores as `Tracker.update` gave them, with the S, DAF and DFF matrices.

        Raises:
            LogError: if the log has no such round.
        """
        log, history, rounds = self._columns
        position = int(np.searchsorted(rounds["round"], number))
        if position == len(rounds["round"]) or rounds["round"][position] != number:
            raise LogError(f"the log has no scored round {number}")
        return round_score_at(log, history, rounds, self.mixes, position)

    def with_design(self, design: Design) -> "Audit":
        """Return the audit of the same log, given that its test samples have this `design`."""
        return replace(self, design=design)

    def with_min_similarity(self, value: float) -> "Audit":
        """Judge the same log with another `min_similarity`.

        Args:
            value: the least similarity of a pair that is judged.

        Returns:
            An audit that differs only in its ratios and its temporal fairness.
        """
        thresholds = replace(self.thresholds, min_similarity=value)
        history = columns_of(self.history[self.history["round"] > 0])
        ratios = round_ratios(history, self.mixes, self.rounds["clients"].to_numpy(), thresholds)
        rounds = self.rounds.assign(**ratios)
        summary = replace(self.summary, temporal_fairness=fair_shares(rounds, thresholds))
        return replace(self, thresholds=thresholds, rounds=rounds, summary=summary)

    def warnings(self) -> list[str]:
        """Return the reasons, found in the log itself, to doubt its scores."""
        return list(self.doubts.values())

    @cached_property
    def doubts(self) -> dict[Doubt, str]:
        """This holds the same warnings as `warnings`, each under its kind."""
        return find_doubts(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the results as plain values for `json.dumps`, with None where undefined."""
        per_round = [name for name, metric in self.metrics.items() if metric.per_round]
        bounds = [name for name in _BOUNDS if name in self.rounds]
        return {
            "rounds": plain_rows(self.rounds[["round", "task", *SCORES, *bounds, *per_round]]),
            **({"intervals": asdict(self.intervals)} if self.intervals else {}),
            **self.figures,
            **asdict(self.summary),
            "informative": {score: self.informative(score)._asdict() for score in SCORES},
            "informative_rounds": self.rounds["round"][self.rounds["informative"]].tolist(),
            "unmeasured": {score: self.why_unmeasured(score) for score in SCORES},
            "groups": self._groups_as_dict(),
            "thresholds": asdict(self.thresholds),
            "warnings": self.warnings(),
        }

    def _groups_as_dict(self) -> dict[str, Any] | None:
        if self.gap is None:
            return None
        return {
            **self.gap._asdict(),
            "counts": plain_rows(self.groups),
            "by_round": plain_rows(self.round_gaps.reset_index()),
            "by_client": plain_rows(self.client_gaps.reset_index()),
        }

    @cached_property
    def _columns(self) -> tuple[Columns, Columns, Columns]:
        return columns_of(self.log), columns_of(self.history), columns_of(self.rounds)


def audit(
    log: pd.DataFrame, thresholds: Thresholds | None = None, metrics: Iterable[Metric] = ()
) -> Audit:
    """Score a whole log.

    Args:
        log: a table from `read_log`, or any table with the same columns.
        thresholds: the parameters of the scores; None for the defaults.
        metrics: the user's metrics, to compute beside the built-in ones.

    Raises:
        LogError: if the table breaks a rule of the log.
    """
    engine = Engine(thresholds or Thresholds())
    named = index_metrics(metrics)
    scored = engine.score(columns_of(check_log(log))).with_round_metrics(named)
    return build_audit(scored, engine.thresholds, named)


def build_audit(
    scored: ScoredRounds, thresholds: Thresholds, metrics: Mapping[str, Metric]
) -> Audit:
    """Reduce the engine's output for a whole log to the tables of an audit."""
    outcomes = pd.DataFrame(scored.outcomes)
    history = pd.DataFrame(scored.history)
    rounds = pd.DataFrame(scored.rounds)
    rounds = rounds[rounds["round"] > 0].reset_index(drop=True)
    columns = ["round", "client", "task", "class", "class_task", "correct", "total", "accuracy"]
    columns += NOISE_COLUMNS if is_noisy(outcomes) else ()
    task_ends = last_round_of(outcomes, ["client", "task"])[columns].reset_index(drop=True)

    by_client = history.assign(scored=history["round"] > 0).groupby("client")
    clients = by_client.agg(
        selections=("selected", "sum"), rounds=("scored", "sum"), longest_wait=("wait", "max")
    )
    summary = summarise(task_ends, clients, rounds, rounds_left_behind(history), thresholds)
    clients.insert(0, "forgetting", by_client["forgetting"].last(skipna=False))
    clients.insert(0, "average_accuracy", pd.Series(summary.client_accuracy, dtype=np.float64))
    return Audit(
        thresholds=thresholds,
        summary=summary,
        rounds=rounds,
        history=history,
        clients=clients,
        classes=_class_table(outcomes),
        task_ends=task_ends,
        log=pd.DataFrame(scored.log),
        design=None,
        metrics=metrics,
        mixes=scored.mixes,
    )


def _class_table(outcomes: pd.DataFrame) -> pd.DataFrame:
    """Return the last outcome of each class of each client, with the fewest samples it ever had."""
    latest = outcomes.drop_duplicates("pair", keep="last")
    fewest = outcomes.groupby("pair")["total"].min().loc[latest["pair"]].to_numpy()
    columns = ["client", "class", "class_task", "initial_accuracy", "accuracy", "forgetting"]
    table = latest[columns].assign(fewest_samples=fewest)
    return table.sort_values(["client", "class_task", "class"], ignore_index=True)
