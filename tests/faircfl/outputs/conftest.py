import os
import shutil

import pytest
from clinics import run_on, table_of


@pytest.fixture(scope="package")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original") / "run"
    return run_on(table_of("abc", [1, 2]), folder, "method.personalise=true")


@pytest.fixture
def trained(original, tmp_path):
    """A copy of a run with personal heads. Its table stays beside the original, as run.csv."""
    return shutil.copytree(original, tmp_path / "run")


@pytest.fixture(autouse=True)
def loosest_umask():
    before = os.umask(0)
    yield
    assert os.umask(before) == 0, "the user's umask was changed"
