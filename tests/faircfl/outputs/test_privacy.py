"""Only their owner can read what runs leave, under the loosest umask."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from clinics import COLUMNS, RIDGE, run_on, save_site, table_of
from modes import mode_of, open_paths, open_to_all
from support import write

import faircfl
from client_app.site.settings import Site
from continual.data.encoders.cache import load_or_compute
from faircfl.cli import main

FIXTURES = Path(__file__).parents[2] / "fixtures"
PEOPLE = f"data.path={FIXTURES / 'format-2/people.csv'}"


@pytest.mark.parametrize("exists", [False, True])
def test_a_run_is_private_and_the_folder_above_it_stays_as_it_was(exists, tmp_path):
    if exists:
        (tmp_path / "run").mkdir()
    open_to_all(tmp_path)
    folder = run_on(table_of("ab", [1]), tmp_path / "run")
    assert open_paths(folder) == []
    assert mode_of(tmp_path) == 0o755


@pytest.mark.parametrize(
    "name, overrides", [("format-1/finished", []), ("format-2/interrupted", [PEOPLE])]
)
def test_an_old_run_becomes_private_when_it_is_resumed(name, overrides, tmp_path):
    folder = shutil.copytree(FIXTURES / name, tmp_path / "run")
    write(tmp_path, {"notes.txt": "mine"})
    (folder / "link").symlink_to(tmp_path / "notes.txt")
    open_to_all(tmp_path)
    faircfl.resume(folder, overrides, quiet=True)
    assert open_paths(folder) == [folder / "link"]


def test_a_sweep_is_private_but_leaves_a_folder_that_it_shares_with_the_user(original, tmp_path):
    data = [*COLUMNS, f"data.path={original.with_suffix('.csv')}"]
    write(tmp_path, {"notes.txt": "mine"})
    open_to_all(tmp_path)
    faircfl.sweep([*RIDGE, *data, "hydra.launcher.n_jobs=1", f"output={tmp_path}"])
    reachable = [path for path in open_paths(tmp_path) if tmp_path in (path, path.parent)]
    assert reachable == [tmp_path, tmp_path / "notes.txt"]
    (tmp_path / "notes.txt").unlink()
    open_to_all(tmp_path)
    assert main(["resume", str(tmp_path)]) == 0
    assert open_paths(tmp_path) == []


def test_a_sites_state_becomes_private(tmp_path):
    data, state = save_site(tmp_path, "a", 1).parent, tmp_path / "state"
    write(state, {f"{'0a' * 16}/a/1.safetensors": ""})
    open_to_all(tmp_path)
    Site.of({"name": "a", "data-path": str(data), "state-dir": str(state)})
    assert open_paths(state) == []
    assert mode_of(data) == 0o755


def test_embeddings_are_private_also_if_they_were_cached_before(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRCFL_CACHE", str(tmp_path))
    load_or_compute("key", lambda parts: np.ones(2))
    assert mode_of(tmp_path / "embeddings") == 0o700
    open_to_all(tmp_path)
    load_or_compute("key", lambda parts: np.ones(2))
    assert open_paths(tmp_path) == [tmp_path]
