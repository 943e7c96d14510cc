"""The SuperNode's shorter waits. The tests of real federations all run on its forked processes."""

import inspect
import time

from faircfl.federation import quick_node


def test_a_node_slows_to_flowers_pace_when_idle_and_quickens_at_a_message(monkeypatch):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    monkeypatch.setattr(time, "monotonic", lambda: sum(slept))
    waits = quick_node.QuickTime()
    while sum(slept) < 40:
        waits.sleep(3)
    assert (slept[0], slept[-1]) == (0.2, 3) and slept == sorted(slept)
    waits.sleep(0.5)
    waits.sleep(3)
    assert slept[-2:] == [0.05, 0.2]


def test_flower_still_has_what_is_replaced():
    from flwr.supercore.superexec.executor import subprocess_executor
    from flwr.supernode import start_client_internal

    node, executor = map(inspect.getsource, (start_client_internal, subprocess_executor))
    assert [node.count(f"time.sleep({seconds}") for seconds in ("3)", "0.5)", "")] == [1, 2, 3]
    assert node.count("subprocess.Popen(command)") == 1 and "subprocess.Popen(args)" in executor
