"""This module starts and resumes one simulated run, for `faircfl.run` and the commands."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd
from pydantic import Field

from continual.data.readers.objects import as_source
from continual.methods.base import Method
from continual.models.base import Architecture
from faircfl.config.compose import compose
from faircfl.config.objects import GIVEN, with_checked_objects
from faircfl.config.overrides import config_dir_overrides, quoted
from faircfl.config.plan import RunPlan
from faircfl.config.schema import Config
from faircfl.core.errors import UserError
from faircfl.core.private import make_private
from faircfl.running.engines import execute
from faircfl.running.service import serve
from fairness import Audit, Intervals, Metric, Summary
from fairness.wording import printable
from server_app.adopting import adopt
from server_app.opening import OpenedRun, begin, prune_finished, reopen, stored_config
from server_app.results.run_results import Results
from server_app.resuming import has_work, nothing_new_message, reason_not_to_resume
from server_app.store.checkpoints import Checkpoints
from server_app.store.data_record import stored_data_record
from server_app.store.stored_run import StoredRun
from server_app.trust.user_code import Code
from strategies.callbacks import CallbackLike, Callbacks
from strategies.selectors.base import Selector


class ExplainedConfig(Config):
    """This is a finished run's configuration, with the `notices` that explain its chosen values."""

    notices: list[str] = Field(exclude=True)  # a line for each preset, and each fit to the data


@dataclass(frozen=True)
class Run:
    """This is a finished run. Its results are read from its folder when they are first used.

    Attributes:
        config: every setting with its value, and the `notices` that say which values a preset or
            the fitting to the data chose.
    """

    config: ExplainedConfig

    @classmethod
    def of(cls, config: Config) -> Self:
        """Return the run in the folder that `config.output` names."""
        notices = StoredRun.open(config.output, with_status=False).notices
        return cls(ExplainedConfig(**dict(config), notices=list(notices)))

    @property
    def folder(self) -> Path:
        """This is the run folder, which `load_model`, `write_report` and `resume` take."""
        return Path(self.config.output)

    @property
    def summary(self) -> Summary:
        """These are the figures that the thesis defines."""
        return self.audit.summary

    @property
    def figures(self) -> dict[str, float | None]:
        """These are all figures of the closing table by name, each None where it is undefined."""
        return self._results.figures

    @property
    def intervals(self) -> Intervals | None:
        """These are the figures' 95% intervals if the log has privacy noise, or else None."""
        return self.audit.intervals

    @property
    def metrics(self) -> dict[str, Metric]:
        """These say how each of `figures` is titled and printed, and whether higher is better."""
        return self._results.metrics

    @property
    def audit(self) -> Audit:
        """This holds the run's scores by round and by client, as tables."""
        return self._results.audit

    @property
    def periods(self) -> pd.DataFrame:
        """This has each period's test `samples`, and accuracy `before` training and `at_end`."""
        return self._results.periods

    @property
    def selector_state(self) -> dict[str, Any]:
        """This is the state that the selector had once it had observed the last round."""
        checkpoint = Checkpoints(self.folder).newest()
        return checkpoint.federation.selector if checkpoint else {}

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
    """Simulate a federation to its end, as `faircfl run` does.

    An object takes the place of its group's YAML file, and gets no preset.

    Args:
        overrides: a list of Hydra overrides, or a nested dictionary of settings.
        data: a `DataSource`, or anything that `from_arrays`, `from_frame`, `from_torch`,
            `from_dataset_dict` or `from_partitioner` takes with its defaults.
        method: how the clients train, and how the server merges their updates.
        strategy: the selector, which picks each round's clients.
        model: the architecture of the network.
        metrics: functions under `@round_metric` or `@final_metric`, which the run computes too.
        callbacks: `Callback` objects, or functions that are given each round's `RoundRecord`.
        output: the run folder, which must be new or empty. It replaces the setting `output`.
        config_dir: a folder of your own YAML files, as for `--config-dir`.
        quiet: whether to print nothing.

    Returns:
        The finished run.

    Raises:
        UserError: for bad input, or a run that had to stop.
    """
    if isinstance(overrides, str):
        raise UserError(f"overrides must be a list, as in {overrides.split()}")
    lines = config_dir_overrides(config_dir)
    settings = None
    if isinstance(overrides, Mapping):
        settings = overrides
        if settings:  # they are the primary config, so the folder gives only its search path
            lines = lines[:1]
    else:
        lines = [*lines, *overrides]
    if output is not None:
        lines = [*lines, quoted("output", output)]
    objects = _objects(data=data, method=method, strategy=strategy, model=model)
    plan = compose(lines, settings, objects)
    plan = plan.with_settings(metrics=[*plan.config.metrics, *map(_import_path, metrics)])
    return start(plan, quiet, callbacks)


def start(plan: RunPlan, quiet: bool, callbacks: Sequence[CallbackLike] = ()) -> Run:
    """Begin a new simulation, and play it to its end."""
    Callbacks(callbacks)  # refuses what cannot be called, before there is a folder
    return _play(begin(plan), quiet, callbacks)


def continue_run(config: Config, quiet: bool, callbacks: Sequence[CallbackLike] = ()) -> Run:
    """Play to its end a simulation that has a folder already."""
    return _play(reopen(config), quiet, callbacks)


def _play(opened: OpenedRun, quiet: bool, callbacks: Sequence[CallbackLike]) -> Run:
    """Play what is left of a run, and then keep it waiting for data if it is a service."""
    config = opened.config
    if has_work(Path(config.output)):
        execute(opened, quiet, callbacks)
    else:
        prune_finished(Path(config.output))
        if not quiet:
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
    code: Code = (),
    callbacks: Sequence[CallbackLike] = (),
    quiet: bool = False,
) -> Run:
    """Go on with a simulation from its last committed round, as `faircfl resume` does.

    A finished run takes the tasks and sites that are new. An object is needed again only if it
    cannot be imported and rebuilt from plain options. Its options stay those of the run.

    Args:
        folder: the run folder, which may have moved.
        overrides: new values for `data.path`, and for the keys that say how the run is carried
            out, such as `device` and `faults.timeout`.
        data: the run's data, if it was in memory. It may have gained tasks and clients.
        method: the run's method, if its folder cannot rebuild it.
        strategy: its selector, likewise.
        model: its architecture, likewise.
        code: the files, folders or installed modules of its plug-ins, if it was made elsewhere.
            The run is then your own, and needs them no more.
        callbacks: as for `run`. Those that `run` was given as objects are not stored.
        quiet: whether to print nothing.

    Returns:
        The finished run.

    Raises:
        UserError: if the folder is damaged or in use, its used data has changed, or the run fails.
    """
    objects = {"data": data, "method": method, "strategy": strategy, "model": model}
    config = config_for_resuming(folder, overrides, code, **objects)
    adopt(Path(config.output), code)
    make_private(Path(config.output))  # also where an old run has nothing left to do
    if (reason := reason_not_to_resume(config)) is None:
        return continue_run(config, quiet, callbacks)
    prune_finished(Path(config.output))
    if not quiet:
        print(printable(reason))
    return Run.of(config)


def config_for_resuming(
    folder: str | Path, overrides: Sequence[str], code: Code = (), **given: object
) -> Config:
    """Return a stored run's configuration, with the objects that it has been `given` again."""
    objects = _objects(**given)
    config = stored_config(Path(folder), overrides, code=code, objects=objects)
    if "data" in objects and GIVEN in config.data and stored_data_record(Path(config.output)):
        # It need not equal the run's first data: its tasks' fingerprints will tell if it only grew.
        data = objects.pop("data")
        config = with_checked_objects(config, **objects)
        return config.with_objects(config.objects | {"data": data})
    return with_checked_objects(config, **objects)


def _objects(**given: object) -> dict[str, Any]:
    """Return the objects that were given, by group, with the data made into a source."""
    for group, value in given.items():
        if isinstance(value, str | Path):
            raise UserError(f'{group}= takes an object; name a choice as in run(["{group}=NAME"])')
    objects = {group: value for group, value in given.items() if value is not None}
    if "data" in objects:
        objects["data"] = as_source(objects["data"])
    return objects


def _import_path(metric: Metric) -> str:
    """Return the MODULE.FUNCTION under which a run stores a metric, and finds it again."""
    if not isinstance(metric, Metric) or metric.function is None:
        raise UserError(f"{metric!r} is not a metric; put @round_metric or @final_metric above it")
    if "<" in metric.function.__qualname__:
        raise UserError(f"define the metric {metric.name} outside any function, so it can be found")
    return f"{metric.function.__module__}.{metric.name}"
