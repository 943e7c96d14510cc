"""Ending a program together with all that it started."""

import os
import signal
import sys

import pytest

from faircfl.federation.processes import Service, family, living, stop_processes

PROGRAM = """
import os, signal, sys, time

if sys.argv[1] == "stubborn":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork():
    print("ready", flush=True)
time.sleep(300)
"""


@pytest.mark.parametrize(
    ("manner", "ended_by"), [("willing", signal.SIGTERM), ("stubborn", signal.SIGKILL)]
)
def test_a_family_is_asked_to_stop_and_then_killed(manner, ended_by, tmp_path):
    service = Service("the program", [sys.executable, "-c", PROGRAM, manner], os.environ, tmp_path)
    try:
        service.wait_for("ready")
        started = family(service.process)
    finally:
        stop_processes([service.process], grace=1 if manner == "stubborn" else 60)
    assert (len(started), living(started)) == (2, [])
    assert service.process.wait() == -ended_by
