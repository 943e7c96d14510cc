import os
import time

import numpy as np
import pytest

from continual.runtime.memory import ROLLBACK_ROUNDS, with_version
from continual.runtime.storage import (
    StateStore,
    UnreadableState,
    Writer,
    load_state,
    save_state,
    write_atomically,
)
from continual.state import State


def test_a_state_comes_back_as_it_was(tmp_path):
    arrays = {"count": np.array(3), "empty": np.zeros((0, 2)), "turned": np.eye(2, 3).T}
    save_state(tmp_path / "s", State(arrays, {"é": [1, None]}))
    loaded = load_state(tmp_path / "s")
    assert loaded.values == {"é": [1, None]}
    np.testing.assert_equal(loaded.arrays, arrays)


def test_a_late_write_does_not_drop_a_newer_state(tmp_path):
    store = StateStore(tmp_path, writer := Writer())
    for round_, keep in ((1, []), (2, [1]), (5, [2]), (3, [2])):
        store.write("../a", round_, State(values={"round": round_}), keep)
    writer.wait()
    assert store.read("../a", 5).values == {"round": 5}
    with pytest.raises(UnreadableState):
        store.read("../a", 1)
    assert len(list(tmp_path.glob("*/*"))) == 3


@pytest.mark.parametrize("seed", range(5))
def test_kept_versions_cover_every_round_that_a_resume_can_return_to(seed):
    accepted, versions = [], []
    for round_ in np.flatnonzero(np.random.default_rng(seed).random(60) < 0.5).tolist():
        for back in range(1, ROLLBACK_ROUNDS + 1):
            needed = [version for version in accepted if version <= round_ - back][-1:]
            assert set(needed) <= set(versions)
        accepted, versions = [*accepted, round_], with_version(versions, round_)
        assert len(versions) <= ROLLBACK_ROUNDS


def held_open(monkeypatch, call, attempts):
    """Make `os.replace` or `os.unlink` fail as Windows does while a reader has the file open."""
    real, refused = getattr(os, call), []

    def refusing(path, *more, **options):
        if len(refused) < attempts and os.path.lexists(path):
            refused.append(path)
            raise PermissionError(13, "The file is being used by another process")
        return real(path, *more, **options)

    monkeypatch.setattr(os, call, refusing)
    return refused


@pytest.mark.parametrize("call", ["replace", "unlink"])
def test_replacing_or_deleting_a_file_waits_for_its_reader(call, tmp_path, monkeypatch):
    refused = held_open(monkeypatch, call, attempts=3)
    store = StateStore(tmp_path, Writer())
    for round_ in (1, 2):
        store.write("a", round_, State(values={"round": round_}), keep=[])
    store.wait()
    assert len(refused) == 3
    assert [load_state(file).values for file in tmp_path.glob("*/*")] == [{"round": 2}]


def test_a_file_that_stays_locked_fails_soon_and_keeps_its_content(tmp_path, monkeypatch):
    write_atomically(tmp_path / "status", b"old")
    held_open(monkeypatch, "replace", attempts=1000)
    monkeypatch.setattr(time, "sleep", (waits := []).append)
    with pytest.raises(PermissionError):
        write_atomically(tmp_path / "status", b"new")
    assert 1 < sum(waits) < 5
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
