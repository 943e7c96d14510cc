"""A run names the clients that it leaves behind, wherever it calls rounds fair."""

import io
import re
import sys

import pytest
from support import records

import faircfl
from server_app.display import Display
from strategies.round import RoundRecord


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_rounds_progress_names_them_as_text(monkeypatch, is_terminal):
    output = io.StringIO()
    output.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stdout", output)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    display = Display()
    display.round(RoundRecord(1, daf=0.9, left_behind={"daf": ["[/red]a"], "dff": ["b"]}), last=1)
    display.close()
    assert "fair pairs: DAF 0.900, DFF –" in output.getvalue()
    assert "left behind '[/red]a', 'b'" in output.getvalue()


class Watcher(faircfl.Selector):
    watched_metrics = ("daf", "dff")

    def select(self, context, state):
        reason = f"saw {context.history.measure('daf')}"
        return [faircfl.Pick(each.name, reason) for each in context.candidates[:2]], state


def test_a_runs_records_figures_and_card_agree_with_its_audit(tmp_path, capsys):
    settings = ["method=ridge", "scenario.tasks=2", "scenario.rounds_per_task=3", "steer_on=test"]
    settings += ["scenario.clients_per_round=2", "scenario.learn_every_task=false"]
    settings += ["fairness.similarity=data", f"output={tmp_path / 'run'}"]
    run = faircfl.run(settings, strategy=Watcher())
    printed, lines = capsys.readouterr().out, records(tmp_path / "run")
    assert run.audit.thresholds.similarity == "data"
    recorded = {"daf": {}, "dff": {}}
    for line in lines:
        assert line["daf"] == run.audit.round_score(line["round"]).daf
        for score, names in line.get("left_behind", {}).items():
            for name in names:
                recorded[score].setdefault(name, []).append(line["round"])
    assert recorded == run.summary.left_behind
    assert run.figures["clients_left_behind"] == len({*recorded["daf"], *recorded["dff"]}) > 0
    assert lines[3]["picks"][0]["reason"] == f"saw {lines[2]['daf']}"
    assert re.search(r"round \d/6 .* left behind 'client", printed)
    assert "Left behind by DAF: 'client" in printed
    card = (faircfl.export(tmp_path / "run") / "MODEL_CARD.md").read_text(encoding="utf-8")
    assert "Left behind by DAF: 'client" in card
