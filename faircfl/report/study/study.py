"""This module defines the study, which holds all of a report's numbers as pandas tables."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from faircfl.report.study.cautions import cautions_of, caveat_of_runs, easier_alone
from faircfl.report.study.clients import client_scores, client_table, mean_gain
from faircfl.report.study.columns import METRICS, bound_columns, count_columns
from faircfl.report.study.comparisons import Comparison, Finding, compare
from faircfl.report.study.group_gaps import GroupGaps, group_gaps
from faircfl.report.study.left_behind import Behind, left_behind
from faircfl.report.study.periods import usual_name
from faircfl.report.study.run import ScoredRun
from faircfl.report.study.variants import Variant, alone_partner
from fairness import Metric, Thresholds
from fairness.statistics import Difference, mean_and_sd
from fairness.whole_log import Informative
from fairness.wording import uncompared_names, unmeasured_sentences
from server_app.results.fair_rounds import fair_rounds_text

# These columns of `runs` say which run a row is. `_labels` fills them.
_LABELS = (
    "setting",
    "group",
    "data",
    "scenario",
    "method",
    "strategy",
    "control",
    "seed",
    "run",
    "steer_on",
    "evaluate_on",
)


@dataclass(eq=False)
class Study:
    """A study is some finished runs, all scored with the same thresholds. `load_study` makes one.

    Its tables are `runs`, `summary`, `comparisons`, `rounds` and `clients`. In them, the column
    `group` names the variant: the runs that differ only by seed. A setting is the variants that
    share their data and scenario.

    Wherever a method takes a `variant`, that is one of `variants`; a `setting` is one of
    `settings`; and a `metric` is a column of `runs`.

    Attributes:
        members: the runs, in the order of the tables.
        thresholds: the parameters that they were scored with.
        left_out: for each run that is in no table, the reason.
        general_notes: those of `notes` that are about no one setting.
        primary: the metric that the verdict rests on, if the user named one.
        columns: the metrics that the user wants in the main tables; empty for the usual ones.
    """

    members: list[ScoredRun]
    thresholds: Thresholds
    left_out: dict[str, str] = field(default_factory=dict)
    general_notes: list[str] = field(default_factory=list)
    primary: str | None = None
    columns: list[str] = field(default_factory=list)
    _client_tables: dict[Variant, pd.DataFrame] = field(
        default_factory=dict, init=False, repr=False
    )
    _group_gaps: dict[Variant, GroupGaps | None] = field(
        default_factory=dict, init=False, repr=False
    )

    def __post_init__(self) -> None:
        # A gain compares two runs, so no run can compute its own.
        for run in self.members:
            run.metrics["gain"] = self._client_scores[run]["gain"].mean()

    @cached_property
    def runs(self) -> pd.DataFrame:
        """This table has a row for each run, with every figure. It is `runs.csv`."""
        if not self.members:
            return pd.DataFrame(columns=[*_LABELS, *METRICS])
        return pd.DataFrame([_labels(run) | run.metrics for run in self.members])

    @cached_property
    def summary(self) -> pd.DataFrame:
        """This table has a row for each variant and figure: setting, group, metric, mean, sd, n."""
        figures = [column for column in self.runs.columns if column not in _LABELS]
        long = self.runs.melt(["setting", "group"], figures, var_name="metric").dropna()
        values = long.groupby(["setting", "group", "metric"], sort=False)["value"]
        return values.agg(mean="mean", sd="std", n="count").reset_index()

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """This table tests each figure of each variant against its baseline; see `Comparison`."""
        return compare(self.runs, self.variants, self.metrics, self.primary)

    @cached_property
    def rounds(self) -> pd.DataFrame:
        """This table stacks every run's `Audit.rounds`, with its stored metrics and its gap."""
        return self._stack(_round_rows)

    @cached_property
    def clients(self) -> pd.DataFrame:
        """This table stacks every run's `Audit.clients`, with each one's gain, gap and AUROC."""
        return self._stack(lambda run: _client_rows(run, self._client_scores[run]))

    @cached_property
    def notes(self) -> list[str]:
        """The notes are all that a reader should know before trusting the figures."""
        notes = list(self.general_notes)
        for setting in self.settings:
            notes += self.cautions(setting)
        return notes

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """This holds each figure's title and unit by name, with the user's metrics last."""
        metrics = dict(METRICS)
        for run in self.members:
            metrics |= run.results.metrics
        return metrics

    @cached_property
    def variants(self) -> list[Variant]:
        """These are the variants, each with its name, setting and baseline."""
        return list(dict.fromkeys(run.variant for run in self.members))

    @cached_property
    def settings(self) -> list[str]:
        """These are the names of the settings."""
        return list(dict.fromkeys(variant.setting for variant in self.variants))

    def run(self, name: str) -> ScoredRun:
        """Look up one run.

        Args:
            name: its name, as the column `run` gives it.

        Returns:
            The run, with its `audit`, its `metrics` and the `records` of its rounds.

        Raises:
            KeyError: if no run has this name.
        """
        return {run.name: run for run in self.members}[name]

    def variants_in(self, setting: str) -> list[Variant]:
        """Return one setting's variants, the natural baseline first and the controls last."""
        return [variant for variant in self.variants if variant.setting == setting]

    def subject(self, setting: str) -> Variant:
        """Return the variant that the verdict describes, which is the first of `ranked`."""
        return self.ranked(setting)[0]

    def ranked(self, setting: str) -> list[Variant]:
        """Return the contenders and then the controls, best first by `primary` or by accuracy."""
        metric = self.primary or "average_accuracy"
        sign = -1 if self.metrics[metric].higher_is_better else 1

        def rank(variant: Variant) -> tuple[bool, float]:
            value = sign * self.mean(variant, metric)
            return bool(variant.control), np.inf if np.isnan(value) else value

        return sorted(self.variants_in(setting), key=rank)

    def period(self, setting: str, task: int) -> str | None:
        """Return the period that most clients' task of this number is, if the data names it."""
        run = self._runs_in(setting)[0]
        ends = run.audit.task_ends
        clients = ends.loc[ends["task"] == task, "client"].unique()
        return usual_name(run.periods, [(client, task) for client in clients])

    def left_behind(self, variant: Variant) -> list[Behind]:
        """Return the clients that each of a variant's runs left behind, the longest first."""
        return left_behind(self.runs_of(variant))

    def alone_run(self, run: ScoredRun) -> ScoredRun | None:
        """Return the run of the same seed and method in which each client trained by itself."""
        return self._alone_runs[run]

    def runs_of(self, variant: Variant) -> list[ScoredRun]:
        """Return one variant's runs, in order of seed."""
        return [run for run in self.members if run.variant is variant]

    def first_seeds_first(self) -> list[ScoredRun]:
        """Return all runs, with every variant's first seed before any variant's second."""
        places = {run: at for each in self.variants for at, run in enumerate(self.runs_of(each))}
        return sorted(self.members, key=places.__getitem__)

    def runs_with_the_same_clients(self, variant: Variant) -> list[ScoredRun]:
        """Return all of a variant's runs, or only the first where each seed deals new clients."""
        runs = self.runs_of(variant)
        return runs[:1] if runs[0].clients_are_dealt else runs

    def only_seed_shown(self, variant: Variant) -> int | None:
        """Return the seed whose clients `client_table` lists; None if it covers all the runs."""
        shown = self.runs_with_the_same_clients(variant)
        return shown[0].seed if len(shown) < len(self.runs_of(variant)) else None

    def name_of_clients_shown(self, variant: Variant) -> str:
        """Return a variant's name, with the seed if `client_table` lists only that one's."""
        seed = self.only_seed_shown(variant)
        return variant.name if seed is None else f"{variant.name}, seed {seed}"

    def values(self, variant: Variant, metric: str) -> list[float]:
        """Return one figure for each of a variant's runs, with NaN where it is undefined."""
        return [run.metrics.get(metric, np.nan) for run in self.runs_of(variant)]

    def mean(self, variant: Variant, metric: str) -> float:
        """Return the mean of those `values` that are defined; NaN if none is."""
        mean, _ = mean_and_sd(self.values(variant, metric))
        return mean

    def comparison(self, variant: Variant, metric: str) -> Comparison | None:
        """Return one row of `comparisons`, or None if there is no such row."""
        return self._comparison_index.get((variant.setting, variant.name, metric))

    def informative(self, variant: Variant, share: str) -> Informative:
        """Count the informative rounds behind a share of fair rounds, over all of a variant's runs.

        Args:
            variant: the variant.
            share: a column of `runs` such as `daf`, `dff_informative` or `daf_s08_task2`.
        """
        fair_column, rounds_column = count_columns(share)
        return Informative(
            fair=int(np.nansum(self.values(variant, fair_column))),
            rounds=int(np.nansum(self.values(variant, rounds_column))),
        )

    def is_noisy(self, variant: Variant) -> bool:
        """Return whether a variant's scores hold privacy noise, as a real private run's do."""
        return any(run.audit.intervals for run in self.runs_of(variant))

    def noise_interval(self, variant: Variant, metric: str) -> tuple[float, float] | None:
        """Return the mean of the runs' 95% intervals for a noisy figure; None if it has none."""
        if not self.is_noisy(variant):
            return None
        low, high = (self.mean(variant, column) for column in bound_columns(metric))
        return None if np.isnan(low) else (low, high)

    def fair_bounds(self, variant: Variant, share: str) -> tuple[int, int]:
        """Return how many of the `informative` rounds are surely fair, and how many may be."""
        fair, _ = count_columns(share)
        surely, possibly = (
            np.nansum(
                [run.metrics.get(end, run.metrics.get(fair, 0)) for run in self.runs_of(variant)]
            )
            for end in bound_columns(fair)
        )
        return int(surely), int(possibly)

    def fair_rounds(self, variant: Variant, share: str) -> str:
        """Return the `informative` rounds as text: `6 of 9`, or under noise `2 to 6 of 9`."""
        rounds = self.informative(variant, share).rounds
        return fair_rounds_text(*self.fair_bounds(variant, share), rounds)

    def unmeasured(self, variant: Variant, scores: Iterable[str]) -> list[str]:
        """Say which `scores`, of "daf" and "dff", had no informative round in any seed, and why."""
        unmeasured = [score for score in scores if not self.informative(variant, score).rounds]
        return unmeasured_sentences(self.runs_of(variant)[0].audit.why_unmeasured, unmeasured)

    def caveat(self, setting: str | None = None) -> str | None:
        """Return what each table of a setting, or of all, must say about test and validation data.

        It is None if all the runs were scored on test data that did not steer them.
        """
        return caveat_of_runs(self.members if setting is None else self._runs_in(setting))

    def cautions(self, setting: str) -> list[str]:
        """Return those of `notes` that are about one setting's runs."""
        return cautions_of(self._runs_in(setting))

    def easier_alone(self, setting: str) -> str | None:
        """Return a caution if lone clients had fewer labels to choose among, or else None."""
        return easier_alone(self._runs_in(setting))

    def client_table(self, variant: Variant) -> pd.DataFrame:
        """Return each client's accuracy and gain with their intervals, the least accurate first.

        The table covers `runs_with_the_same_clients`.
        """
        if variant not in self._client_tables:
            scores = [self._client_scores[run] for run in self.runs_with_the_same_clients(variant)]
            self._client_tables[variant] = client_table(scores)
        return self._client_tables[variant]

    def mean_gain(self, variant: Variant) -> Difference:
        """Return the mean client's gain by joining, over the seeds that also ran alone."""
        runs = self.runs_of(variant)
        return mean_gain([self._client_scores[run] for run in runs], runs[0].clients_are_dealt)

    def group_gaps(self, variant: Variant) -> GroupGaps | None:
        """Return the gaps between groups of people in the seeds' mean counts, if it has groups."""
        if variant not in self._group_gaps:
            audits = [run.audit for run in self.runs_of(variant)]
            same_clients = [run.audit for run in self.runs_with_the_same_clients(variant)]
            self._group_gaps[variant] = group_gaps(audits, same_clients)
        return self._group_gaps[variant]

    def _runs_in(self, setting: str) -> list[ScoredRun]:
        return [run for run in self.members if run.variant.setting == setting]

    @cached_property
    def _alone_runs(self) -> dict[ScoredRun, ScoredRun | None]:
        partners = {variant: alone_partner(variant, self.variants) for variant in self.variants}
        runs: dict[tuple[Variant | None, int | None], ScoredRun]
        runs = {(run.variant, run.seed): run for run in self.members}
        return {run: runs.get((partners[run.variant], run.seed)) for run in self.members}

    @cached_property
    def _client_scores(self) -> dict[ScoredRun, pd.DataFrame]:
        return {run: client_scores(run, self.alone_run(run)) for run in self.members}

    @cached_property
    def _comparison_index(self) -> dict[tuple[str, str, str], Comparison]:
        rows: Any = self.comparisons.to_dict("records")
        comparisons = [Comparison(**row | {"finding": Finding(row["finding"])}) for row in rows]
        return {(each.setting, each.group, each.metric): each for each in comparisons}

    def _stack(self, rows_of: Callable[[ScoredRun], pd.DataFrame]) -> pd.DataFrame:
        """Stack a table of each run, behind columns that say which run it is."""
        names = ["setting", "group", "seed", "run"]
        parts = []
        for run in self.members:
            table, labels = rows_of(run), _labels(run)
            labelled = table.assign(**{name: labels[name] for name in names})
            parts.append(labelled[[*names, *table.columns]])
        return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=names)


def _labels(run: ScoredRun) -> dict[str, object]:
    variant = run.variant
    return {
        "setting": variant.setting,
        "group": variant.name,
        "data": variant.keys.get("data.name"),
        "scenario": variant.keys.get("scenario.kind"),
        "method": variant.keys.get("method.name"),
        "strategy": variant.keys.get("strategy.name"),
        "control": variant.control,
        "seed": run.seed,
        "run": run.name,
        "steer_on": variant.keys.get("steer_on"),
        "evaluate_on": variant.keys.get("evaluate_on"),
    }


def _round_rows(run: ScoredRun) -> pd.DataFrame:
    """Return a run's rounds, with the metrics that it stored and that were not computed again."""
    table = run.audit.rounds.set_index("round")
    metrics = {record["round"]: record.get("metrics", {}) for record in run.records}
    stored = pd.DataFrame.from_dict(metrics, orient="index", dtype=float)
    table = table.join(stored[stored.columns.difference(table.columns)])
    if run.audit.gap:
        table = table.join(_gap_columns(run.audit.round_gaps))
    return table.reset_index()


def _client_rows(run: ScoredRun, scores: pd.DataFrame) -> pd.DataFrame:
    """Return a run's clients, with the gains in `scores`, and their detection and gap if any."""
    table = run.audit.clients.join(scores[["joined", "alone", "gain"]])
    if scores["value"].notna().any():
        table = table.join(scores[["value", "harm"]])
    if run.results.positive:
        detections = [run.results.detection(client) for client in table.index]
        table = table.join(pd.DataFrame(detections, table.index, dtype=float))
    if run.audit.gap:
        table = table.join(_gap_columns(run.audit.client_gaps))
    return table.reset_index()


def _gap_columns(gaps: pd.DataFrame) -> pd.DataFrame:
    names = {"gap": "gap", "low": "gap_low", "high": "gap_high", "small": "gap_has_small_group"}
    table = gaps[list(names)].rename(columns=names)
    return table.assign(gap_uncompared=[uncompared_names(each) for each in gaps["uncompared"]])
