import atexit
import gc
import os
import secrets
import shutil
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["FAIRCFL_NO_FALLBACKS"] = "1"
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
# Runs with plug-ins are signed with a key, which must not be made in the real home folder.
os.environ["FAIRCFL_STATE"] = tempfile.mkdtemp(prefix="faircfl-state-")
atexit.register(shutil.rmtree, os.environ["FAIRCFL_STATE"], ignore_errors=True)

# With torch and its like loaded, each full collection walks millions of objects.
gc.set_threshold(50_000, 20, 100)

ROOT = Path(__file__).resolve().parent.parent


def pytest_collection_modifyitems(items):
    """The files that take longest go first, so that the workers end together."""
    first = ("flower", "test_manual", "test_runs", "test_sweeps", "test_resume", "test_faults")
    items.sort(key=lambda item: {item.path.parent.name, item.path.stem}.isdisjoint(first))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Sites in this process take their noise and keys from the test's name, so no test is flaky.

    Real nodes, and tests that are marked `entropy`, use the system's.
    """
    import numpy as np

    from client_app.site import ledger, split_key
    from continual.privacy.noise import SeededNoise, SystemNoise

    if item.get_closest_marker("entropy"):
        ledger.SystemNoise, split_key.secrets = SystemNoise, secrets
    else:
        rng = np.random.default_rng([*item.name.encode()])
        ledger.SystemNoise = lambda: SeededNoise(rng)
        split_key.secrets = SimpleNamespace(token_bytes=rng.bytes)


def pytest_collection_finish():
    gc.freeze()  # Flower and matplotlib ask for full collections


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty folder as the current one. What is imported from it is forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    yield tmp_path
    for name in sys.modules.keys() - before:
        if str(vars(sys.modules[name]).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("the real data sets and reference cases are not beside this checkout")
    return folder


@pytest.fixture
def released_rules(monkeypatch):
    """Rounds are picked and scored as in formats 1 and 2, so that resumed logs equal theirs."""
    monkeypatch.setattr("strategies.scoring.may_change_answers", lambda *_: False)
    monkeypatch.setattr("strategies.schedule.Schedule.learns_every_task", False)
