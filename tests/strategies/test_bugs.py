"""A bug in the user's code stops a simulation, and is never taken for a client's outage."""

from dataclasses import dataclass

import pytest
from clinics import save_site
from network import RealSites, run_on, site, tampering
from support import SMALL, records, run, status, write

import faircfl
from client_app.protocol.requests import TrainRequest
from faircfl.cli import main

PLUGIN = """
    from dataclasses import dataclass

    import faircfl

    @dataclass(frozen=True)
    class Buggy(faircfl.FedAvg):
        where: str = "loss"

        def loss(self, model, x, y, context):
            if self.where == "loss" and context.job.task == 2:
                {}["last task"]
            return super().loss(model, x, y, context)

        def merge(self, weights, updates):
            if self.where == "merge" and updates[0].task == 2:
                {}["last task"]
            return super().merge(weights, updates)
"""
QUICK = [*SMALL, "model=mlp", "model.width=8", "method.local_steps=1"]


@pytest.fixture
def buggy(project):
    write(project, {"buggy.py": PLUGIN, "conf/method/buggy.yaml": "_target_: buggy.Buggy"})
    return ["--config-dir", "conf", "method=buggy", *QUICK, "output=out"]


def test_a_bug_in_the_last_task_fails_the_run_with_its_traceback(buggy, capsys):
    assert main(["run", *buggy]) != 0
    said = capsys.readouterr().err
    assert 'buggy.py", line 12, in loss\n    {}["last task"]' in said
    assert "KeyError: 'last task'" in said
    assert "gradient.py" not in said  # faircfl's frames before the user's are of no help
    assert (status("out")["state"], status("out")["round"]) == ("failed", 2)
    assert main(["status", "out"]) != 0


@pytest.mark.parametrize("where", ["loss", "merge"])
def test_a_sweep_shows_the_traceback_of_either_half(buggy, capsys, where):
    words = ["-m", *buggy, f"method.where={where}", "seed=0", "hydra.launcher.n_jobs=1"]
    assert main(["run", *words]) != 0
    assert f'in {where}\n    {{}}["last task"]' in "".join(capsys.readouterr())


def test_a_bug_that_surfaces_inside_faircfl_stops_the_run_too(tmp_path):
    @dataclass(frozen=True)
    class Mute(faircfl.FedAvg):
        def predictor(self, setup, model, own):
            return None

    with pytest.raises(faircfl.UserError, match=r"(?s)Traceback.*TypeError"):
        run(tmp_path, base=SMALL, method=Mute(local_steps=1))


def test_a_callbacks_bug_is_shown_with_its_traceback(tmp_path):
    def forgetful(record):
        return record.nothing

    with pytest.raises(faircfl.UserError, match=r"in forgetful\n    return record.nothing"):
        run(tmp_path, callbacks=[forgetful])


def test_a_real_site_sends_no_traceback_and_cannot_stop_the_run_with_one(tmp_path):
    for name in "ab":
        save_site(tmp_path / "sites", name, 1)
    nodes = {n: site(s, tmp_path / "sites" / s, tmp_path / s) for n, s in enumerate("ab", 2)}
    base = ["data=sites", "data.label=ill", "scenario.clients=2", "strategy=everyone"]
    base += ["method=ridge", "method.features=16", "faults.retry_pause=0"]

    def pretend(request, header, content):
        if request.round == 1 and header["answers"].pop("a", None):
            header["errors"]["a"] = {"text": "pretended", "traceback": "Traceback"}

    folder = run_on(RealSites(nodes, tampering(TrainRequest, pretend)), tmp_path / "1", base=base)
    assert status(folder)["state"] == "finished"
    assert [failure["cause"] for failure in records(folder)[0]["failures"]] == ["pretended"]

    def keep(message, deliver):
        reply = deliver(message)
        sent.append(str(reply.content.config_records))
        return reply

    sent, grid = [], RealSites(nodes, keep)
    with pytest.raises(faircfl.UserError, match="raised an exception"):
        run_on(grid, tmp_path / "2", "method._target_=probes.Crashing", base=base)
    assert any('"traceback":""' in each for each in sent)
    assert not any("Traceback" in each for each in sent)
