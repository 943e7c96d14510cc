"""A class too large to encode at once is scored in pieces."""

from dataclasses import dataclass

import pytest
from support import SMALL, outcome, run

import faircfl
from client_app import evaluator


@pytest.mark.parametrize("room", [0, 20 * 64 * 4, 2**20], ids=["none", "some", "all"])
def test_pieces_give_the_same_counts_whichever_are_kept(room, tmp_path, monkeypatch):
    sizes = []

    @dataclass(frozen=True)
    class Watched(faircfl.TunedRidge):
        def predictor(self, setup, model, own):
            predict = super().predictor(setup, model, own)
            return lambda x, task: sizes.append(len(x)) or predict(x, task)

    run(tmp_path / "whole", base=SMALL, method=Watched(features=64))
    assert max(sizes) > 7
    sizes.clear()
    # The real limits would need gigabytes of samples.
    monkeypatch.setattr(evaluator, "ROWS_ENCODED_AT_ONCE", 7)
    monkeypatch.setattr(evaluator, "RESIDENT_BYTES", room)
    run(tmp_path / "pieces", base=SMALL, method=Watched(features=64))
    assert max(sizes) == 7
    assert outcome(tmp_path / "pieces") == outcome(tmp_path / "whole")
