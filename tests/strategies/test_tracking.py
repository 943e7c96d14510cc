"""Callbacks, read back with TensorBoard's and MLflow's own readers."""

import os
from statistics import fmean

import pytest
from support import outcome, records, run, status, stop_at, write

import faircfl
from faircfl import UserError


class Diary(faircfl.Callback):
    def __init__(self):
        self.seen = []

    def on_start(self, start):
        self.folder = start.folder
        self.seen.append(f"from {start.round}")

    def on_round(self, record):
        assert status(self.folder)["round"] == record.round
        self.seen.append(record.round)
        record.trained.clear()

    def on_end(self, figures):
        self.seen.append(figures)


def test_a_callback_sees_each_committed_round_and_changes_nothing(tmp_path):
    diary = Diary()
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "cut", callbacks=[diary, stop_at(2)])
    resumed = faircfl.resume(tmp_path / "cut", callbacks=[diary], quiet=True)
    assert diary.seen == ["from 1", 1, 2, None, "from 3", 3, 4, resumed.figures]
    assert outcome(resumed.folder) == outcome(run(tmp_path / "plain").folder)
    assert all(record["trained"] for record in records(resumed.folder))


def test_a_failing_callback_stops_a_run_that_resumes_without_it(project):
    write(project, {"broken.py": "def send(record):\n    raise OSError('server down')"})
    with pytest.raises(UserError, match=r"callback send failed.*server down"):
        run(project / "run", "callbacks=[broken.send]")
    assert (status("run")["state"], status("run")["round"]) == ("failed", 1)
    faircfl.resume("run", ["callbacks=[]"], quiet=True)
    assert status("run")["state"] == "finished"


@pytest.mark.parametrize(
    ("overrides", "callbacks", "said"),
    [
        (["callbacks=[tensorbord]"], [], "Did you mean tensorboard"),
        (["callbacks=[nowhere.show]"], [], "cannot be imported"),
        (["callbacks=[os.sep]"], [], "must be a function"),
        ([], [Diary], "must be a function or a Callback object"),
    ],
)
def test_a_bad_callback_is_refused_before_any_work(overrides, callbacks, said, tmp_path):
    with pytest.raises(UserError, match=said):
        run(tmp_path, *overrides, callbacks=callbacks)
    assert not list(tmp_path.iterdir())


@pytest.fixture
def tracked(project, monkeypatch):
    """A run that both trackers follow across an interruption."""
    monkeypatch.setenv("FAIRCFL_CACHE", str(project / "cache"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project / 'mlflow.db'}")
    with pytest.raises(KeyboardInterrupt):
        run(project / "run", "callbacks=[tensorboard,mlflow]", "seed=3", callbacks=[stop_at(2)])
    return faircfl.resume("run", quiet=True)


def test_both_trackers_hold_the_runs_own_figures_once_each(tracked):
    from mlflow import MlflowClient
    from mlflow.telemetry.utils import is_telemetry_disabled
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    rounds = records(tracked.folder)
    expected = {
        "accuracy": {r["round"]: r["accuracy"] for r in rounds},
        "daf": {r["round"]: r["daf"] for r in rounds if r["daf"] is not None},
        "training_loss": {r["round"]: fmean(r["losses"].values()) for r in rounds},
        "worst_accuracy": tracked.audit.history.groupby("round")["accuracy"].min().to_dict(),
        "final/gini": {4: tracked.figures["gini"]},
    }
    board, client = EventAccumulator(str(tracked.folder / "tensorboard")).Reload(), MlflowClient()
    [logged] = client.search_runs([client.get_experiment_by_name("faircfl").experiment_id])
    for name, curve in expected.items():
        for points in (board.Scalars(name), client.get_metric_history(logged.info.run_id, name)):
            assert len(points) == len(curve)
            assert {point.step: point.value for point in points} == pytest.approx(curve)
    assert (logged.info.status, logged.data.params["seed"]) == ("FINISHED", "3")
    assert logged.data.params["method.local_steps"] == "2"
    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true" and is_telemetry_disabled()
