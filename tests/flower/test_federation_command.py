"""`faircfl federation`."""

import os
import stat

import pytest
from flower_support import FAIRCFL, PATIENCE

from faircfl.cli import main
from faircfl.federation.processes import Service, end, family, living


def test_it_starts_once_and_leaves_no_process_behind(tmp_path, capsys):
    folder = tmp_path / "a federation"
    command = [*FAIRCFL, "federation", str(folder), "scenario.clients=1"]
    command += ["scenario.clients_per_round=1"]
    service = Service("the federation", command, os.environ, tmp_path)
    try:
        service.wait_for("Ready")
        started = family(service.process)
        assert main(["federation", str(folder)]) == 2
        assert "already running" in capsys.readouterr().err
        service.process.terminate()
        assert service.process.wait(PATIENCE) == 0
    finally:
        end([service.process])
    assert len(started) > 3
    assert living(started) == []
    assert "data=sites scenario.clients=1 scenario.clients_per_round=1" in service.output
    assert [stat.S_IMODE(key.stat().st_mode) for key in folder.rglob("*.key")] == [0o600, 0o600]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--sites", "missing"], "is not a folder"),
        (["--sites", "."], "holds no site folders"),
        (["--sites", ".", "seed=1"], "seed=1 would have no effect"),
        (["data=digit"], "Did you mean digits?"),
    ],
)
def test_bad_input_is_refused_before_anything_is_made(tmp_path, monkeypatch, capsys, words, cause):
    monkeypatch.chdir(tmp_path)
    assert main(["federation", "new", *words]) == 2
    assert cause in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []
