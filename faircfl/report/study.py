"""Loads run folders and scores them again from their logs: the report's data, as pandas tables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from conf.errors import UserError
from faircfl.report.comparisons import compare
from faircfl.report.groups import Group, arrange, flatten
from faircfl.report.metrics import METRICS, measure
from fairness import Audit, LogError, Thresholds, audit
from server_app.stored_run import ROUNDS_FILE, RUN_FILE, StoredRun, find_runs

_LABELS = ("setting", "group", "data", "scenario", "method", "strategy", "control", "seed", "run")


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

    @classmethod
    def of_log(cls, result: Audit, name: str) -> "Study":
        """A study of one log that came without a config."""
        group = Group({}, name=name, setting=f"{name}, scenario kind not recorded")
        run = Run(name, None, group, result, measure(result, []))
        return cls([run], result.thresholds, notes=result.warnings())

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
        return compare(self.runs, self.groups)

    @cached_property
    def rounds(self) -> pd.DataFrame:
        """`Audit.rounds` of every run, stacked."""
        return self._stack(run.audit.rounds for run in self.members)

    @cached_property
    def clients(self) -> pd.DataFrame:
        """`Audit.clients` of every run, stacked."""
        return self._stack(run.audit.clients.reset_index() for run in self.members)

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

    def comparison(self, group: Group, metric: str) -> dict[str, Any] | None:
        """One row of `comparisons`, or None if there is no such row."""
        return self._comparison_index.get((group.setting, group.name, metric))

    @cached_property
    def _comparison_index(self) -> dict[tuple[str, str, str], dict[str, Any]]:
        rows: Any = self.comparisons.to_dict("records")
        return {(row["setting"], row["group"], row["metric"]): row for row in rows}

    def _stack(self, tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
        labels = ["setting", "group", "seed", "run"]
        keys = [(run.group.setting, run.group.name, run.seed, run.name) for run in self.members]
        if not keys:
            return pd.DataFrame(columns=labels)
        stacked = pd.concat(list(tables), keys=keys, names=labels)
        return stacked.reset_index(labels).reset_index(drop=True)


def load_study(
    *directories: str | Path, thresholds: Thresholds | Mapping[str, float] | None = None
) -> Study:
    """Read run folders and sweep folders, and score every finished run from its log.

    By default the runs' own thresholds are used. `thresholds` replaces all of them or, as a
    mapping such as `{"pair_threshold": 0.05}`, only some.

    Raises:
        UserError: if a folder holds no run, or no run at all can be read.
    """
    finished, left_out = _open_runs(_name_folders(directories))
    limits, notes = _common_thresholds(list(finished.values()), thresholds)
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
            members[group, seed] = _score(name, stored, group, limits)
        except (UserError, LogError, OSError) as error:
            if len(finished) == 1 and not left_out:
                raise
            left_out[name] = str(error)
    order = arrange(dict.fromkeys(group for group, _ in members))
    runs = [members[key] for key in sorted(members, key=lambda key: (order.index(key[0]), key[1]))]
    return Study(runs, limits, left_out, notes + _warnings(runs))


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
        if stored.finished:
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
                f"{' or '.join(f'{each:g}' for each in used)}. Their picks stay as they were."
            )
    return Thresholds(**chosen), notes


def _score(name: str, stored: StoredRun, group: Group, thresholds: Thresholds) -> Run:
    result, records = audit(stored.log(), thresholds), stored.rounds()
    if result.rounds.empty:
        raise UserError(f"{stored.path} has no scored round")
    try:
        metrics = measure(result, records)
    except (KeyError, TypeError) as error:
        raise UserError(f"{stored.path / ROUNDS_FILE} is damaged: {error!r}") from None
    return Run(name, stored.config["seed"], group, result, metrics, records, stored)


def _warnings(runs: list[Run]) -> list[str]:
    """Each kind of warning once for each setting, with the first run that shows it."""
    kinds: dict[tuple[str, str], list[str]] = {}
    for run in runs:
        for warning in run.audit.warnings():
            kind = "".join(filter(str.isalpha, warning))
            kinds.setdefault((run.group.setting, kind), []).append(f"{run.name}: {warning}")
    return [
        found[0] if len(found) == 1 else f"In {len(found)} runs ({setting}), such as {found[0]}"
        for (setting, _), found in kinds.items()
    ]


def _labels(run: Run) -> dict[str, object]:
    group = run.group
    keys = ("data.name", "scenario.kind", "method.name", "strategy.name")
    values = (group.setting, group.name, *map(group.keys.get, keys), group.control)
    return dict(zip(_LABELS, (*values, run.seed, run.name), strict=True))
