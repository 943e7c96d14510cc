"""A real federation that a released commit began goes on, with its sites' own stored states."""

import shutil
from pathlib import Path

import pytest
from network import RealSites, resume_on, schema_of, site
from support import records, status

import faircfl

FIXTURES = Path(__file__).parents[1] / "fixtures" / "real-sites"


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_it_goes_on_with_the_splits_that_it_has_learnt(name, tmp_path):
    home = shutil.copytree(FIXTURES / name, tmp_path / name)
    nodes = {n: site(s, home / "data" / s, home / s) for n, s in ((2, "east"), (3, "west"))}
    folder = home / "run"
    assert status(folder)["round"] == 2
    for own in ("east", "west"):
        roles = ["data.label=ill", "data.categorical=[first_name]"]  # format 1 learnt from that
        schema_of([home / "data" / own], home / own / "schema.yaml", *roles)
    resume_on(RealSites(nodes), folder)
    assert [record["failures"] for record in records(folder)] == [[]] * 4
    # The month that it had not begun is split by today's rule, and so has other test rows.
    ours, theirs = (faircfl.read_log(f) for f in (folder / "evaluations.csv", home / "resumed.csv"))
    assert ours[ours["round"] <= 2].equals(theirs[theirs["round"] <= 2])
    first_month = (log[~log["class"].str.contains("@")]["total"].tolist() for log in (ours, theirs))
    assert next(first_month) == next(first_month)
    assert ours[ours["round"] == 4]["correct"].sum() > 0.7 * ours[ours["round"] == 4]["total"].sum()
    assert faircfl.write_report([folder]).is_file()
    assert set(faircfl.load_model(folder).predict(home / "data/east/month-2.csv")) == {"yes", "no"}
