"""`faircfl site check` and `faircfl site log`."""

import numpy as np
import pytest
from clinics import RIDGE, save_site, visits
from network import RealSites, run_on, schema_of, site
from PIL import Image

from continual.data.schema.file import read_schema
from faircfl.cli import main


@pytest.fixture
def home(tmp_path):
    for month in (1, 2):
        save_site(tmp_path, "data", month)
    (tmp_path / "home").mkdir()
    schema_of([tmp_path / "data"], tmp_path / "home/schema.yaml", "data.label=ill")
    return tmp_path / "home"


def said(capsys, *words, status=0):
    capsys.readouterr()
    assert main(["site", *map(str, words)]) == status
    return "".join(capsys.readouterr())


def test_a_check_shows_what_would_be_sent_and_spends_nothing(home, capsys):
    text = said(capsys, "check", home, home.with_name("data"))
    assert "month-2: " in text and "with noise for ε = 3" in text and "  train, " in text
    assert sorted(path.name for path in home.iterdir()) == ["schema.yaml", "split.key"]


def test_a_check_names_every_file_that_does_not_fit(home, capsys):
    save_site(home.parent, "data", 3, visits("x", 3).assign(age="old"))
    save_site(home.parent, "data", 4, visits("x", 4).drop(columns="dose"))
    text = said(capsys, "check", home, home.with_name("data"), status=2)
    assert "month-3.csv" in text and "'old'" in text and "Missing: dose" in text


def test_a_check_goes_by_the_sites_policy(home, capsys):
    text = said(capsys, "check", home, home.with_name("data"), "privacy.exact=true", status=2)
    assert f"set `exact = true` in {home}/policy.toml" in text


@pytest.mark.parametrize("action", ["log", "leave"])
def test_a_folder_that_is_no_sites_is_refused(action, tmp_path, capsys):
    assert "is not a site's folder" in said(capsys, action, tmp_path, status=2)


def test_the_log_can_be_read_by_run_and_past_a_torn_line(home, tmp_path, capsys):
    grid = RealSites({2: site("a", tmp_path / "data", home)})
    base = [*RIDGE, "data=sites", "data.label=ill", "scenario.clients=1", "scenario.tasks=1"]
    run_on(grid, tmp_path / "first", base=base)
    first = said(capsys, "log", home, "--full")
    with (home / "log.jsonl").open("a") as file:
        file.write('{"time":"20')
    run_on(grid, tmp_path / "second", base=base)
    assert "Replies sent: 6," in first and '"labels":["no","yes"]' in first
    both = said(capsys, "log", home)
    assert "Replies sent: 12," in both and "Line 7 of log.jsonl is damaged" in both
    run = first.partition("run ")[2][:8]
    assert "Replies sent: 6," in said(capsys, "log", home, "--run", run)


def test_the_schema_of_other_data_than_tables_lists_its_labels(tmp_path):
    (tmp_path / "data/1/cat").mkdir(parents=True)
    Image.new("L", (4, 4)).save(tmp_path / "data/1/cat/a.png")
    np.savez(tmp_path / "data/2.npz", x=np.zeros((2, 3)), y=[10, 9])
    (tmp_path / "data/3.txt").write_text("a good day;joy\nno good;anger\n")
    schema_of([tmp_path / "data"], tmp_path / "schema.yaml")
    schema = read_schema(tmp_path / "schema.yaml")
    assert (schema.labels, schema.describes_table) == (("9", "10", "anger", "cat", "joy"), False)
