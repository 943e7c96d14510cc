"""`engine=ray`."""

import os
import signal

import pytest
from flower_support import (
    FAIRCFL,
    PATIENCE,
    SIMULATED,
    assert_same_weights,
    evaluations,
    wait_until,
)
from support import status

import faircfl
from faircfl.federation.processes import Service, family, living, stop_processes


@pytest.fixture(autouse=True)
def like_a_terminal():
    """A shell's background job ignores SIGINT, and so would everything that it starts."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("send", "signal_"),
    [
        pytest.param(os.killpg, signal.SIGINT, id="ctrl-c"),
        pytest.param(os.kill, signal.SIGTERM, id="sigterm"),
    ],
)
def test_it_stops_cleanly_and_resumes_to_what_the_local_engine_gives(tmp_path, send, signal_):
    local, on_ray = tmp_path / "local", tmp_path / "ray"
    run = [*FAIRCFL, "run", *SIMULATED, "engine=ray", "engine.nodes=2", f"output={on_ray}"]
    first = Service("the run", run, os.environ, tmp_path)
    try:
        wait_until(lambda: first.require_running() or status(on_ray)["round"] >= 2, "round 2")
        started = family(first.process)
        send(first.process.pid, signal_)
        assert first.process.wait(PATIENCE) == 130
    finally:
        stop_processes([first.process])
    assert f"faircfl resume {on_ray}" in first.output
    assert "Traceback" not in first.output
    assert status(on_ray)["state"] == "interrupted"
    assert len(started) > 3, "Ray's processes were not seen"
    assert living(started) == []

    second = Service("the resumed run", [*FAIRCFL, "resume", str(on_ray)], os.environ, tmp_path)
    try:
        assert second.process.wait(PATIENCE) == 0, second.output
    finally:
        stop_processes([second.process])
    faircfl.run([*SIMULATED, f"output={local}"], quiet=True)
    assert evaluations(on_ray) == evaluations(local)
    assert_same_weights(on_ray, local)
