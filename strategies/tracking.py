"""These callbacks send a run's figures to TensorBoard or MLflow."""

import os
import time
from collections.abc import Mapping
from importlib.util import find_spec
from statistics import fmean
from typing import Any

import pandas as pd
from filelock import FileLock

from faircfl.core.errors import UserError
from faircfl.core.places import cache_folder
from fairness.summary import pooled_accuracy
from strategies.callbacks import Callback, RunStart
from strategies.round import RoundRecord

MAX_PARAMETER = 6000  # characters, in MLflow


def scalars(record: RoundRecord) -> dict[str, float]:
    """Return one round's point on each curve. No curve names a client."""
    extra = {"seconds": record.seconds["total"], "bytes": record.bytes_up + record.bytes_down}
    if record.losses:
        extra["training_loss"] = fmean(record.losses.values())
    if record.rows:
        accuracies = pooled_accuracy(pd.DataFrame(record.rows), ["client"])
        extra["worst_accuracy"] = float(accuracies.min())
    return extra | record.scores


def _final(figures: Mapping[str, float | None] | None) -> dict[str, float]:
    return {f"final/{name}": value for name, value in (figures or {}).items() if value is not None}


def _require(package: str) -> None:
    if find_spec(package) is None:
        raise UserError(f'this needs {package}: in a clone, run pip install ".[{package}]"')


class TensorBoard(Callback):
    """This callback writes a run's curves to the folder `tensorboard` in its run folder."""

    def __init__(self) -> None:
        _require("tensorboard")

    def on_start(self, start: RunStart) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # Rounds that a resume plays again replace those that were lost.
        self._writer = SummaryWriter(str(start.folder / "tensorboard"), purge_step=start.round)
        self._round = start.round - 1

    def on_round(self, record: RoundRecord) -> None:
        self._round = record.round
        self._write(scalars(record))

    def on_end(self, figures: Mapping[str, float | None] | None) -> None:
        self._write(_final(figures))
        self._writer.close()

    def _write(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._writer.add_scalar(name, value, self._round)
        self._writer.flush()


class MLflow(Callback):
    """This callback logs to one MLflow run, which a resume continues.

    Args:
        tracking_uri: where to log. None is `MLFLOW_TRACKING_URI`, or else MLflow's local store.
        experiment: MLflow's experiment. None is `MLFLOW_EXPERIMENT_NAME`, or else "faircfl".
    """

    def __init__(self, tracking_uri: str | None = None, experiment: str | None = None) -> None:
        _require("mlflow")
        self._uri = tracking_uri
        self._experiment = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME", "faircfl")

    def on_start(self, start: RunStart) -> None:
        from mlflow import MlflowClient
        from mlflow.entities import Param

        # A sweep's runs would otherwise all try to make the store and the experiment.
        with FileLock(cache_folder() / "mlflow.lock"):
            client = self._client = MlflowClient(self._uri)
            known = client.get_experiment_by_name(self._experiment)
            experiment = (
                known.experiment_id if known else client.create_experiment(self._experiment)
            )
        self._round = start.round - 1
        if earlier := client.search_runs([experiment], f"tags.faircfl_id = '{start.id}'"):
            self._run = earlier[0].info.run_id
            client.update_run(self._run, "RUNNING")
            return
        tags = {"faircfl_id": start.id}
        self._run = client.create_run(experiment, tags=tags, run_name=start.folder.name).info.run_id
        [flat] = pd.json_normalize(dict(start.config)).to_dict("records")
        params: Any = [Param(key, str(value)[:MAX_PARAMETER]) for key, value in flat.items()]
        client.log_batch(self._run, params=params)

    def on_round(self, record: RoundRecord) -> None:
        self._round = record.round
        self._log(scalars(record))

    def on_end(self, figures: Mapping[str, float | None] | None) -> None:
        self._log(_final(figures))
        self._client.set_terminated(self._run, "KILLED" if figures is None else "FINISHED")

    def _log(self, values: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        metrics = [Metric(name, float(value), now, self._round) for name, value in values.items()]
        self._client.log_batch(self._run, metrics)
