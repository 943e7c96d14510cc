"""`faircfl status`, and the warnings of drift that it gives."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import network
import pandas as pd
import pytest
from clinics import COLUMNS, RIDGE, run_on, save, table_of, visits
from support import run, status, stop_at

import faircfl
from faircfl.cli import main
from faircfl.core.errors import UserError

MONTHS = table_of("abc", [1, 2])


@pytest.fixture
def asked(capsys):
    def ask(folder):
        capsys.readouterr()
        code = main(["status", str(folder), "--json"])
        found = json.loads(capsys.readouterr().out)
        assert found["exit_status"] == code == main(["status", str(folder)])
        return found | {"text": capsys.readouterr().out}

    return ask


def test_a_run_is_well_while_it_runs_and_when_it_ends(tmp_path, asked):
    folder, seen, start = tmp_path / "run", [], time.time()
    run_on(MONTHS, folder, callbacks=[lambda record: seen.append(asked(folder))])
    seen.append(asked(folder))
    assert [(s["state"], s["round"], s["model"], s["exit_status"]) for s in seen] == [
        *(("running", 1, 1, 0), ("running", 2, 2, 0), ("finished", 2, 2, 0))
    ]
    assert "running, after round 1 of 2" in seen[0]["text"]
    assert {n: site["period"] for n, site in seen[2]["sites"].items()} == dict.fromkeys("abc", "2")
    contact = pd.Timestamp(seen[2]["sites"]["b"]["last_contact"]).timestamp()
    assert start - 1 <= contact <= time.time()


@dataclass(frozen=True)
class FailingOnce(faircfl.Ridge):
    def train(self, setup, job):
        if (job.round, job.client) == (1, "b"):
            raise UserError("disk \x1b[2J full")
        return super().train(setup, job)


def test_a_failure_needs_attention_only_until_the_site_gets_over_it(tmp_path, asked):
    folder, seen = tmp_path / "run", []
    lines = ["scenario.rounds_per_task=2", "strategy=everyone", "device=cpu", "workers=1"]
    lines += ["scenario.learn_every_task=false"]  # so that b sits a round out
    callbacks = [lambda record: seen.append(asked(folder))]
    run_on(MONTHS, folder, base=lines, method=FailingOnce(features=32), callbacks=callbacks)
    assert [each["exit_status"] for each in seen] == [1, 1, 0, 0]
    assert "b fails at train: disk" in seen[0]["text"] and "\x1b" not in seen[0]["text"]
    assert [(f["round"], f["client"]) for f in seen[-1]["last_failures"]] == [(1, "b")]


def test_a_run_that_stopped_or_died_is_critical(tmp_path, asked):
    folder = tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        run_on(MONTHS, folder, callbacks=[stop_at(1)])
    assert [asked(folder)[key] for key in ("state", "exit_status")] == ["interrupted", 2]
    stored = status(folder) | {"state": "running"}

    def state(updated=stored["updated"], **process):
        changes = {"updated": updated, "process": stored["process"] | process}
        (folder / "status.json").write_text(json.dumps(stored | changes))
        return asked(folder)["state"], asked(folder)["exit_status"]

    with subprocess.Popen([sys.executable, "-c", ""]) as ended:
        pass
    assert stored["process"]["id"] == os.getpid() and state() == ("running", 0)
    assert state(id=ended.pid) == state(started=-10.0) == ("dead", 2)
    assert state(id=ended.pid, host="another") == ("running", 0)
    assert state(time.time() - stored["patience"] - 1, host="another") == ("dead", 2)


def test_a_folder_of_format_1_has_a_status(asked):
    found = asked(Path(__file__).parents[1] / "fixtures/format-1/finished")
    assert (found["state"], found["round"], found["exit_status"]) == ("finished", 4, 0)


@pytest.mark.parametrize(
    ("line", "cause"), [("scenario.klients=2", "klients"), ("data.label=absent", "absent")]
)
def test_a_refusal_under_flower_leaves_a_status_and_a_usable_folder(line, cause, tmp_path, asked):
    folder, path = tmp_path / "run", save(MONTHS, tmp_path / "visits.csv")
    lines = [*RIDGE, *COLUMNS, f"data.path={path}", f"output={folder}"]
    with pytest.raises(UserError, match=cause):
        network.run_on(network.simulated(), folder, line, base=lines)
    found = asked(folder)
    assert (found["state"], found["exit_status"]) == ("failed", 2) and cause in found["text"]
    run(folder, base=lines)
    with pytest.raises(UserError):
        network.run_on(network.simulated(), folder, line, base=lines)
    assert asked(folder)["state"] == "finished"


def test_drift_is_named_where_it_happens_and_nowhere_else(tmp_path, asked):
    changed = [visits("b", 2, dose=3.0), visits("c", 2, sign=-1), visits("d", 2).assign(age=None)]
    table = pd.concat([table_of("abcd", [1]), visits("a", 2), *changed])
    found = asked(run_on(table, tmp_path / "run"))
    drift = {name: " ".join(site["drift"]) for name, site in found["sites"].items()}
    assert drift["a"] == "" and found["exit_status"] == 1
    assert "In 2, these columns have shifted: dose." in drift["b"]
    assert drift["c"].startswith("In 2, accuracy before training fell to")
    assert drift["d"] == "In 2, these columns have shifted: age."
