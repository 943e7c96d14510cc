"""`flwr run .` on Flower's local simulation."""

import os
import subprocess

import pytest
from flower_support import (
    FAIRCFL,
    PATIENCE,
    ROOT,
    SIMULATED,
    assert_same_weights,
    evaluations,
    run_config,
)
from support import status, stop_at, write

import faircfl
from faircfl.federation.processes import Service, free_port, stop_processes
from faircfl.offline import flower_environment


@pytest.fixture
def without_ray(tmp_path, monkeypatch):
    """In every Python that starts from here on."""
    write(tmp_path / "hiding", {"sitecustomize.py": "import sys; sys.modules['ray'] = None"})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "hiding"), prepend=os.pathsep)


@pytest.fixture
def flwr_run(tmp_path):
    """On a SuperLink like the one that `flwr run` starts, but whose process we know."""
    home, port = tmp_path / "flower", free_port()
    environment = flower_environment("flwr", home) | {"FAIRCFL_USER_HOME": str(tmp_path)}
    (home / "config.toml").write_text(
        f'[superlink]\ndefault = "test"\n'
        f'[superlink.test]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
    )
    command = ["flower-superlink", "--insecure", "--simulation", f"--port={port}"]
    link = Service("the SuperLink", command, environment, tmp_path)

    def run(setting, expected_status=0):
        command = [*FAIRCFL, "flower", "flwr", "run", ".", "--stream", setting]
        done = subprocess.run(
            command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=PATIENCE
        )
        assert done.returncode == expected_status, done.stdout + done.stderr
        return done.stdout

    try:
        link.wait_for("Uvicorn running")
        yield run
    finally:
        stop_processes([link.process])
        link.process.wait()


@pytest.mark.slow
def test_it_runs_and_resumes_to_what_the_local_engine_gives(flwr_run, tmp_path):
    local, whole, cut = tmp_path / "local", tmp_path / "whole", tmp_path / "cut"
    faircfl.run([*SIMULATED, f"output={local}"], quiet=True)

    said = flwr_run(run_config([*SIMULATED, "output=~/whole"]))
    assert status(whole)["state"] == "finished", said
    assert "Average accuracy (%)" in said
    assert evaluations(whole) == evaluations(local)
    assert_same_weights(whole, local)

    with pytest.raises(KeyboardInterrupt):
        faircfl.run([*SIMULATED, f"output={cut}"], quiet=True, callbacks=[stop_at(3)])
    said = flwr_run(run_config(resume=cut))
    assert "after round 3" in said
    assert evaluations(cut) == evaluations(local)
    assert_same_weights(cut, local)


@pytest.mark.slow
def test_a_superlink_without_ray_says_so_and_makes_no_folder(without_ray, flwr_run, tmp_path):
    said = flwr_run(run_config([*SIMULATED, f"output={tmp_path / 'run'}"]), expected_status=1)
    assert "dependencies required for simulation are missing" in said
    assert "Traceback" not in said
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_run_that_fails_gives_the_command_its_exit_status(flwr_run):
    said = flwr_run(run_config(["method=nothing"]), expected_status=1)
    assert "faircfl: " in said and "Traceback" not in said
