"""Where Ray is not installed, as under Python 3.15."""

import sys

import pytest
from support import SMALL, run, status, stop_at

import faircfl
from faircfl.cli import main

QUICK = [*SMALL, "method=ridge", "method.features=16"]


@pytest.fixture(autouse=True)
def no_ray(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)


@pytest.mark.parametrize(
    ("words", "feature"),
    [
        ("run engine=ray", "engine=ray"),
        ("run -m engine=local,ray", "engine=ray"),
        ("run -m seed=0,1 hydra/launcher=ray", "hydra/launcher=ray"),
        ("tune method.c1=0,1 hydra/launcher=ray", "hydra/launcher=ray"),
    ],
)
def test_a_new_run_is_refused_before_it_has_a_folder(words, feature, project, capsys):
    assert main(words.split()) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith(f"faircfl: {feature} needs Ray, which is not installed. Use ")
    assert list(project.iterdir()) == []


def test_a_resume_is_refused_and_then_works_on_the_local_engine(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, base=QUICK, callbacks=[stop_at(1)])
    with pytest.raises(faircfl.UserError, match="engine=ray needs Ray"):
        faircfl.resume(tmp_path, ["engine=ray"], quiet=True)
    faircfl.resume(tmp_path, ["engine=local"], quiet=True)
    assert status(tmp_path)["state"] == "finished"
