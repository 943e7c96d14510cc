import os
from pathlib import Path

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

ROOT = Path(__file__).resolve().parent.parent


def pytest_collection_modifyitems(items):
    """Real Flower processes take minutes and wait much, so the other tests run beside them."""
    items.sort(key=lambda item: item.path.parent.name != "flower")


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("the real data sets and reference cases are not beside this checkout")
    return folder
