"""A node's waits, options and words on clocks. The tests of real federations run all the rest."""

import inspect
import re
import subprocess
import time
from datetime import UTC, datetime, timedelta

import pytest

from faircfl.federation import quick_node
from faircfl.federation.node.pace import Pace


def test_a_node_slows_to_flowers_pace_when_idle_and_quickens_at_a_message(monkeypatch):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    monkeypatch.setattr(time, "monotonic", lambda: sum(slept))
    pace = Pace()
    while sum(slept) < 40:
        pace.sleep(3)
    assert (slept[0], slept[-1]) == (0.2, 3) and slept == sorted(slept)
    pace.note_message()
    pace.sleep(3)
    assert slept[-1] == 0.2


def test_flower_still_has_what_is_replaced():
    from flwr.supernode import start_client_internal
    from flwr.supernode.runtime import run_clientapp

    node, app = map(inspect.getsource, (start_client_internal, run_clientapp))
    assert re.findall(r"\btime\.(\w+)\(", node) == ["sleep"] * 3
    assert node.count("= _pull_and_store_message(") == 1
    for name in ("install_from_fab", "get_project_dir", "get_load_client_app_fn"):
        assert app.count(f" {name}(") == 1


@pytest.mark.parametrize(
    ("ahead", "cause"), [(90, "90 s ahead of"), (-400, "400 s behind"), (1, "this node's key")]
)
def test_a_rejection_is_blamed_on_the_clock_only_if_that_is_wrong(ahead, cause):
    from faircfl.federation.node.clock import why_rejected

    own = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=ahead)
    assert cause in why_rejected("Thu, 01 Jan 2026 00:00:00 GMT", own)
    assert "key, and both machines' clocks" in why_rejected("", own)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "named"),
    [
        ("--isolation=process", "--isolation process"),
        ("--allow-runtime-dependency-installation", "packages that the site has not approved"),
        ("--node-config=name='a'", "state-dir"),
    ],
)
def test_a_node_that_could_not_keep_its_rules_does_not_start(option, named):
    command = quick_node.command(["--insecure", "--superlink=127.0.0.1:0", option])
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2
    assert named in done.stderr and "Traceback" not in done.stderr
