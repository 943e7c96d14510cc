"""A real federation that a released commit began goes on, with its sites' own stored states."""

import shutil
from pathlib import Path

import pytest
from network import RealSites, resume_on, site
from support import records, status

import faircfl

FIXTURES = Path(__file__).parents[1] / "fixtures" / "real-sites"


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_it_ends_as_its_own_release_ended_it(name, tmp_path):
    home = shutil.copytree(FIXTURES / name, tmp_path / name)
    nodes = {n: site(s, home / "data" / s, home / s) for n, s in ((2, "east"), (3, "west"))}
    folder = home / "run"
    assert status(folder)["round"] == 2
    resume_on(RealSites(nodes), folder)
    assert [record["failures"] for record in records(folder)] == [[]] * 4
    assert (folder / "evaluations.csv").read_bytes() == (home / "resumed.csv").read_bytes()
    assert faircfl.write_report([folder]).is_file()
    assert set(faircfl.load_model(folder).predict(home / "data/east/month-2.csv")) == {"yes", "no"}
