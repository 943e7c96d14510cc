"""Loads run folders and scores them again from their logs: the report's data, as pandas tables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from faircfl.core.errors import UserError
from faircfl.report.cautions import cautions_of, easier_alone, mark_of_runs
from faircfl.report.clients import client_scores, client_table, mean_gain, were_dealt
from faircfl.report.comparisons import compare
from faircfl.report.groups import Group, alone_partner, arrange, choose_baseline, flatten
from faircfl.report.metrics import METRICS, count_columns, measure, steps_of
from faircfl.report.people import GroupGaps, group_gaps
from fairness import Audit, LogError, Metric, Thresholds
from fairness.metrics import MetricError
from fairness.statistics import Difference, mean_and_sd
from fairness.whole_log import Informative
from fairness.wording import unmeasured_sentences
from server_app.results.figures import Results, check_positive
from server_app.store.stored_run import ROUNDS_FILE, RUN_FILE, StoredRun, find_runs

_LABELS = (
    *("setting", "group", "data", "scenario", "method", "strategy", "control", "seed", "run"),
    *("steer_on", "evaluate_on"),
)


@dataclass(frozen=True, eq=False)
class Run:
    """One finished run: its scores, each round's record, and its folder if it has one."""

    name: str
    seed: int | None
    group: Group
    audit: Audit
    metrics: dict[str, float]
    records: list[dict[str, Any]] = field(default_factory=list)
    stored: StoredRun | None = None
    source: Results | None = None

    @cached_property
    def results(self) -> Results:
        """What the folder adds to the audit, and the run's warnings."""
        return self.source or Results(self.audit, self.stored)


@dataclass(frozen=True, eq=False)
class Study:
    """Finished runs, all scored with the same thresholds.

    Attributes:
        members: the runs, in the order of the tables.
        thresholds: what they were scored with.
        left_out: for each run that is in no table, the reason.
        notes: what a reader should know before trusting the figures.
    """

    members: list[Run]
    thresholds: Thresholds
    left_out: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    _client_tables: dict[Group, pd.DataFrame] = field(default_factory=dict, init=False, repr=False)
    _group_gaps: dict[Group, GroupGaps | None] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of_log(cls, result: Audit, name: str, results: Results | None = None) -> "Study":
        """A study of one log that came without a config. `results` may name its run folder."""
        group = Group({}, name=name, setting=f"{name}, scenario kind not recorded")
        run = _measured(name, None, group, results or Results(result))
        return cls([run], result.thresholds, notes=cautions_of([run]))

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """Every figure's title and unit, the user's metrics last."""
        own = {name: each for run in self.members for name, each in run.results.metrics.items()}
        return METRICS | own

    @cached_property
    def groups(self) -> list[Group]:
        """The groups, each with its name, setting and baseline."""
        return list(dict.fromkeys(run.group for run in self.members))

    @cached_property
    def settings(self) -> list[str]:
        """The names of the settings: a data set with a scenario."""
        return list(dict.fromkeys(group.setting for group in self.groups))

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each run, with every figure. This is `runs.csv`."""
        if not self.members:
            return pd.DataFrame(columns=[*_LABELS, *METRICS])
        return pd.DataFrame([_labels(run) | run.metrics for run in self.members])

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each group and figure: setting, group, metric, mean, sd, n."""
        figures = [column for column in self.runs.columns if column not in _LABELS]
        long = self.runs.melt(["setting", "group"], figures, var_name="metric").dropna()
        values = long.groupby(["setting", "group", "metric"], sort=False)["value"]
        return values.agg(mean="mean", sd="std", n="count").reset_index()

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """A row for each group and figure, tested against the group's baseline."""
        return compare(self.runs, self.groups, self.metrics)

    @cached_property
    def rounds(self) -> pd.DataFrame:
        """`Audit.rounds` of every run, stacked, with its stored metrics and its gap by round."""
        return self._stack(map(_rounds, self.members))

    @cached_property
    def clients(self) -> pd.DataFrame:
        """`Audit.clients` of every run, stacked, with each client's gain, gap and AUROC."""
        return self._stack(_clients(run, self._scores[run]) for run in self.members)

    def run(self, name: str) -> Run:
        """The run with this name, as the `run` column gives it."""
        return {run.name: run for run in self.members}[name]

    def groups_in(self, setting: str) -> list[Group]:
        """One setting's groups, the baseline first and the controls last."""
        return [group for group in self.groups if group.setting == setting]

    def runs_of(self, group: Group) -> list[Run]:
        """One group's runs, by seed."""
        return [run for run in self.members if run.group is group]

    def values(self, group: Group, metric: str) -> list[float]:
        """One figure for each of a group's runs, NaN where undefined."""
        return [run.metrics.get(metric, float("nan")) for run in self.runs_of(group)]

    def mean(self, group: Group, metric: str) -> float:
        """The mean of those `values` that are defined."""
        return mean_and_sd(self.values(group, metric))[0]

    def comparison(self, group: Group, metric: str) -> dict[str, Any] | None:
        """One row of `comparisons`, or None if there is no such row."""
        return self._comparison_index.get((group.setting, group.name, metric))

    def informative(self, group: Group, share: str) -> Informative:
        """The informative rounds behind a share of fair rounds, summed over a group's seeds."""
        return Informative(*(int(np.nansum(self.values(group, n))) for n in count_columns(share)))

    def unmeasured(self, group: Group, scores: Iterable[str]) -> list[str]:
        """Which of these scores had no informative round in any of a group's seeds, and why."""
        empty = [score for score in scores if not self.informative(group, score).rounds]
        return unmeasured_sentences(self.runs_of(group)[0].audit, empty)

    def mark(self, setting: str | None = None) -> str | None:
        """What each table of a setting, or of all, must say about test and validation data."""
        return mark_of_runs(self._runs_in(setting))

    def cautions(self, setting: str) -> list[str]:
        """Those of `notes` that are about one setting's runs."""
        return cautions_of(self._runs_in(setting))

    def easier_alone(self, setting: str) -> str | None:
        """What a table of variants must say if lone clients had fewer labels to choose among."""
        return easier_alone(self._runs_in(setting))

    def subject(self, setting: str) -> Group:
        """The group that the verdict describes: the most accurate, of the contenders if any."""
        groups = self.groups_in(setting)
        contenders = [group for group in groups if not group.control] or groups
        return max(contenders, key=lambda group: self.mean(group, "average_accuracy"))

    def runs_with_the_same_clients(self, group: Group) -> list[Run]:
        """All of a group's runs, or only the first where each seed deals new clients."""
        runs = self.runs_of(group)
        return runs[:1] if were_dealt(runs[0]) else runs

    def client_table(self, group: Group) -> pd.DataFrame:
        """Each client's accuracy and gain over those runs, with intervals."""
        if group not in self._client_tables:
            scores = [self._scores[run] for run in self.runs_with_the_same_clients(group)]
            self._client_tables[group] = client_table(scores)
        return self._client_tables[group]

    def mean_gain(self, group: Group) -> Difference:
        """The mean client's gain by joining, over the seeds that also ran alone."""
        runs = self.runs_of(group)
        return mean_gain([self._scores[run] for run in runs], were_dealt(runs[0]))

    def group_gaps(self, group: Group) -> GroupGaps | None:
        """The gaps between groups of people, on the seeds' mean counts; None without groups."""
        if group not in self._group_gaps:
            runs = (self.runs_of(group), self.runs_with_the_same_clients(group))
            self._group_gaps[group] = group_gaps(*([run.audit for run in some] for some in runs))
        return self._group_gaps[group]

    def __post_init__(self) -> None:
        for run in self.members:
            run.metrics["gain"] = self._scores[run]["gain"].mean()

    def _runs_in(self, setting: str | None) -> list[Run]:
        return [run for run in self.members if setting in (None, run.group.setting)]

    @cached_property
    def _scores(self) -> dict[Run, pd.DataFrame]:
        by_seed = {(run.group, run.seed): run for run in self.members}
        alone: dict[Group, Any] = {each: alone_partner(each, self.groups) for each in self.groups}
        return {
            run: client_scores(run, by_seed.get((alone[run.group], run.seed)))
            for run in self.members
        }

    @cached_property
    def _comparison_index(self) -> dict[tuple[str, str, str], dict[str, Any]]:
        rows: Any = self.comparisons.to_dict("records")
        return {(row["setting"], row["group"], row["metric"]): row for row in rows}

    def _stack(self, tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
        labels = ["setting", "group", "seed", "run"]
        parts = [
            table.assign(**{name: _labels(run)[name] for name in labels})[[*labels, *table]]
            for run, table in zip(self.members, tables, strict=True)
        ]
        return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=labels)


def load_study(
    *directories: str | Path,
    thresholds: Thresholds | Mapping[str, float] | None = None,
    baseline: str | None = None,
    metrics: Sequence[Metric] = (),
    positive: str | None = None,
) -> Study:
    """Read run folders and sweep folders, and score every finished run from its log.

    By default the runs' own thresholds are used. `thresholds` replaces all of them or, as a
    mapping such as `{"pair_threshold": 0.05}`, only some. `baseline` names the group that all
    others are compared with. `metrics` are computed for every run, beside any that it stored.
    `positive` is the one of two labels that sensitivity and precision are about.

    Raises:
        UserError: if a folder holds no run, or no run at all can be read.
    """
    finished, left_out = _open_runs(_name_folders(directories))
    limits, notes = _common_thresholds(list(finished.values()), thresholds)
    wanted = positive
    groups: dict[frozenset[tuple[str, str]], Group] = {}
    members: dict[tuple[Group, int], Run] = {}
    for name, stored in finished.items():
        keys, seed = flatten(stored.config), stored.config["seed"]
        overridden = frozenset(text.lstrip("+").partition("=")[0] for text in stored.overrides)
        group = groups.setdefault(frozenset(keys.items()), Group(keys, overridden))
        if (group, seed) in members:
            left_out[name] = f"it repeats the config and seed of {members[group, seed].name}"
            continue
        try:
            members[group, seed] = run = _score(name, stored, group, limits, metrics, positive)
            # Two labels may be about equally rare, and every run must mean the same one.
            positive = positive or run.results.positive
        except MetricError:
            raise
        except (UserError, LogError, OSError) as error:
            if len(finished) == 1 and not left_out:
                raise
            left_out[name] = str(error)
    order = arrange(dict.fromkeys(group for group, _ in members))
    runs = [members[key] for key in sorted(members, key=lambda key: (order.index(key[0]), key[1]))]
    check_positive(wanted, [run.results for run in runs])
    if baseline is not None:
        choose_baseline(order, baseline)
    study = Study(runs, limits, left_out, notes)
    for setting in study.settings:
        notes += study.cautions(setting)
    return study


def _name_folders(directories: Sequence[str | Path]) -> dict[str, Path]:
    """Name each run by as few of the last parts of its path as tell it from the others."""
    if not directories:
        raise UserError("name at least one run folder or sweep folder")
    folders: dict[Path, None] = {}
    for directory in map(Path, directories):
        found = find_runs(directory)
        if not found:
            raise UserError(f"{directory} holds no run: no {RUN_FILE} in it or one level below")
        folders |= dict.fromkeys(folder.resolve() for folder in found)
    depth = 1
    while len({folder.parts[-depth:] for folder in folders}) < len(folders):
        depth += 1
    return {Path(*folder.parts[-depth:]).as_posix(): folder for folder in folders}


def _open_runs(folders: dict[str, Path]) -> tuple[dict[str, StoredRun], dict[str, str]]:
    finished, left_out, errors = {}, {}, []
    for name, folder in folders.items():
        try:
            stored = StoredRun.open(folder)
        except (UserError, OSError) as error:
            errors.append(error)
            left_out[name] = str(error)
            continue
        if stored.status.is_settled:
            finished[name] = stored
        else:
            status = stored.status
            cause = f": {status.error}" if status.error else ""
            left_out[name] = (
                f"not finished ({status.state}, round {status.round} of {status.rounds}){cause}"
            )
    if len(errors) == len(folders):
        raise errors[0]
    return finished, left_out


def _common_thresholds(
    runs: list[StoredRun], wanted: Thresholds | Mapping[str, float] | None
) -> tuple[Thresholds, list[str]]:
    chosen: dict[str, Any] = (
        asdict(wanted) if isinstance(wanted, Thresholds) else dict(wanted or {})
    )
    notes = []
    for name, default in asdict(Thresholds()).items():
        used = sorted({getattr(run.thresholds, name) for run in runs})
        value = chosen.setdefault(name, used[0] if len(used) == 1 else default)
        if used and used != [value]:
            notes.append(
                f"Every run is scored here with {name} {value:g}, but they were trained with "
                f"{' or '.join(f'{each:g}' for each in used)}. "
                "Their picks, and any metrics that they stored, stay as they were."
            )
    return Thresholds(**chosen), notes


def _score(
    name: str,
    stored: StoredRun,
    group: Group,
    thresholds: Thresholds,
    metrics: Sequence[Metric],
    positive: str | None,
) -> Run:
    result = stored.audit(thresholds, metrics)
    if result.rounds.empty:
        raise UserError(f"{stored.path} has no scored round")
    results = Results(result, stored, positive)
    try:
        run = _measured(name, stored.config["seed"], group, results)
    except (KeyError, TypeError) as error:
        raise UserError(f"{stored.path / ROUNDS_FILE} is damaged: {error!r}") from None
    results.warnings  # noqa: B018 - reads the other files while a damaged run can be left out
    return run


def _measured(name: str, seed: int | None, group: Group, results: Results) -> Run:
    records, stored = results.records, results.stored
    known = {key: np.nan if value is None else value for key, value in results.figures.items()}
    figures = dict.fromkeys(METRICS, np.nan) | known | measure(results.audit, records)
    figures["steps"] = steps_of(stored.config if stored else {}, records)
    return Run(name, seed, group, results.audit, figures, records, stored, results)


def _rounds(run: Run) -> pd.DataFrame:
    table = run.audit.rounds.set_index("round")
    stored = {record["round"]: record.get("metrics", {}) for record in run.records}
    own = pd.DataFrame.from_dict(stored, orient="index", dtype=float)
    table = table.join(own[own.columns.difference(table.columns)])
    return table.join(_gap_columns(run, run.audit.round_gaps)).reset_index()


def _clients(run: Run, scores: pd.DataFrame) -> pd.DataFrame:
    table = run.audit.clients.join(scores[["joined", "alone", "gain"]])
    if run.results.positive:
        found = [run.results.detection(client) for client in table.index]
        table = table.join(pd.DataFrame(found, table.index, dtype=float))
    return table.join(_gap_columns(run, run.audit.client_gaps)).reset_index()


def _gap_columns(run: Run, gaps: pd.DataFrame) -> pd.DataFrame:
    columns = {"gap": "gap", "low": "gap_low", "high": "gap_high", "small": "gap_has_small_group"}
    return gaps[list(columns) if run.audit.gap else []].rename(columns=columns)


def _labels(run: Run) -> dict[str, object]:
    group = run.group
    keys = ("data.name", "scenario.kind", "method.name", "strategy.name")
    values = (group.setting, group.name, *map(group.keys.get, keys), group.control)
    splits = map(group.keys.get, ("steer_on", "evaluate_on"))
    return dict(zip(_LABELS, (*values, run.seed, run.name, *splits), strict=True))
