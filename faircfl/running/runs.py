"""Starting and resuming one run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd
from pydantic import Field

from continual.data.readers.in_memory import as_source
from continual.methods.base import Method
from continual.models.base import Architecture
from faircfl.config.compose import compose
from faircfl.config.objects import GIVEN, given_again
from faircfl.config.overrides import config_dir_overrides, quoted
from faircfl.config.plan import RunPlan
from faircfl.config.schema import Config
from faircfl.core.errors import UserError
from faircfl.running.engines import execute
from faircfl.running.service import serve
from fairness import Audit, Metric, Summary
from fairness.wording import printable
from server_app.opening import OpenedRun, begin, reopen, stored_config
from server_app.results.figures import Results
from server_app.resuming import nothing_new_message, reason_not_to_resume
from server_app.store.data_record import has_work, stored_record
from server_app.store.stored_run import StoredRun
from strategies.callbacks import CallbackLike, Callbacks
from strategies.selectors.base import Selector


class ExplainedConfig(Config):
    """This is a finished run's configuration, with the `notices` that explain its chosen values."""

    notices: list[str] = Field(exclude=True)  # a line for each preset, and each fit to the data


@dataclass(frozen=True)
class Run:
    """A finished run."""

    config: ExplainedConfig

    @classmethod
    def of(cls, config: Config) -> Self:
        """Return the run in the folder that `config.output` names."""
        notices = StoredRun.open(config.output, with_status=False).notices
        return cls(ExplainedConfig(**dict(config), notices=list(notices)))

    @property
    def folder(self) -> Path:
        return Path(self.config.output)

    @property
    def summary(self) -> Summary:
        """The figures that the thesis defines."""
        return self.audit.summary

    @property
    def figures(self) -> dict[str, float | None]:
        """Every figure of the closing table, by name; None where undefined."""
        return self._results.figures

    @property
    def metrics(self) -> dict[str, Metric]:
        """How each of `figures` is titled and printed, and whether higher is better."""
        return self._results.metrics

    @property
    def audit(self) -> Audit:
        """Its scores by round and by client, as tables."""
        return self._results.audit

    @property
    def periods(self) -> pd.DataFrame:
        """Each period's test `samples`, and accuracy `before` training on it and `at_end`."""
        return self._results.periods

    @cached_property
    def _results(self) -> Results:
        stored = StoredRun.open(self.folder)
        return Results(stored.audit(), stored)


def run(
    overrides: Sequence[str] | Mapping[Any, Any] = (),
    *,
    data: object = None,
    method: Method | None = None,
    strategy: Selector | None = None,
    model: Architecture | None = None,
    metrics: Sequence[Metric] = (),
    callbacks: Sequence[CallbackLike] = (),
    output: str | Path | None = None,
    config_dir: str | Path | None = None,
    quiet: bool = False,
) -> Run:
    """Run the federation that `overrides` describes: Hydra overrides, or a nested dictionary.

    An object takes the place of its group's YAML file, and gets no preset. `data` is a
    `DataSource`, or anything that `from_arrays`, `from_frame`, `from_torch` or `from_partitioner`
    takes with its defaults.

    Raises:
        UserError: for bad input, or a run that had to stop.
    """
    if isinstance(overrides, str):
        raise UserError(f"overrides must be a list, as in {overrides.split()}")
    settings, lines = (overrides, []) if isinstance(overrides, Mapping) else (None, [*overrides])
    lines[:0] = config_dir_overrides(config_dir)[: 1 if settings else None]  # one primary config
    lines += [] if output is None else [quoted("output", output)]
    objects = _objects(data=data, method=method, strategy=strategy, model=model)
    plan = compose(lines, settings, objects)
    plan = plan.with_settings(metrics=[*plan.config.metrics, *map(_path_of, metrics)])
    return start(plan, quiet, callbacks)


def start(plan: RunPlan, quiet: bool, callbacks: Sequence[CallbackLike] = ()) -> Run:
    """Begin a new simulation, and play it to its end."""
    Callbacks(callbacks)  # refuses what cannot be called, before there is a folder
    return _play(begin(plan), quiet, callbacks)


def go_on(config: Config, quiet: bool, callbacks: Sequence[CallbackLike] = ()) -> Run:
    """Play to its end a simulation that has a folder already."""
    return _play(reopen(config), quiet, callbacks)


def _play(opened: OpenedRun, quiet: bool, callbacks: Sequence[CallbackLike]) -> Run:
    config = opened.config
    if has_work(Path(config.output)):
        execute(opened, quiet, callbacks)
    elif not quiet:
        print(printable(nothing_new_message(Path(config.output))))
    if config.service:
        serve(config, quiet, callbacks)
    return Run.of(config)


def resume(
    folder: str | Path,
    overrides: Sequence[str] = (),
    *,
    data: object = None,
    method: Method | None = None,
    strategy: Selector | None = None,
    model: Architecture | None = None,
    callbacks: Sequence[CallbackLike] = (),
    quiet: bool = False,
) -> Run:
    """Go on from the last committed round. A finished run takes the tasks and sites that are new.

    Pass again the data that was in memory, and any object that cannot be imported and rebuilt
    from plain options. The options stay those that the run began with.
    """
    objects = {"data": data, "method": method, "strategy": strategy, "model": model}
    config = reopened_config(folder, overrides, **objects)
    if (reason := reason_not_to_resume(config)) is None:
        return go_on(config, quiet, callbacks)
    if not quiet:
        print(printable(reason))
    return Run.of(config)


def reopened_config(folder: str | Path, overrides: Sequence[str], **given: object) -> Config:
    config, objects = stored_config(Path(folder), overrides), _objects(**given)
    if "data" in objects and (stored_record(Path(config.output)) and GIVEN in config.data):
        data = objects.pop("data")  # it may have grown: its tasks' fingerprints will tell
        config = given_again(config, **objects)
        return config.with_objects(config.objects | {"data": data})
    return given_again(config, **objects)


def _objects(**given: object) -> dict[str, Any]:
    for group, value in given.items():
        if isinstance(value, str | Path):
            raise UserError(f'{group}= takes an object; name a choice as in run(["{group}=NAME"])')
    objects = {group: value for group, value in given.items() if value is not None}
    return objects | ({"data": as_source(objects["data"])} if "data" in objects else {})


def _path_of(metric: Metric) -> str:
    if not isinstance(metric, Metric) or metric.function is None:
        raise UserError(f"{metric!r} is not a metric; put @round_metric or @final_metric above it")
    if "<" in metric.function.__qualname__:
        raise UserError(f"define the metric {metric.name} outside any function, so it can be found")
    return f"{metric.function.__module__}.{metric.name}"
