"""A class too large to encode at once is scored in pieces."""

import pytest
from support import SMALL, outcome, run

from client_app import evaluator

RIDGE = ["method=ridge", "method.features=64"]


@pytest.mark.parametrize("room", [0, 20 * 64 * 4, 2**20], ids=["none", "some", "all"])
def test_pieces_give_the_same_counts_whichever_are_kept(room, tmp_path, monkeypatch):
    run(tmp_path / "whole", *RIDGE, base=SMALL)
    sizes, encoded = [], evaluator.Evaluator._encoded

    def watched(*arguments):
        for piece in encoded(*arguments):
            sizes.append(len(piece))
            yield piece

    monkeypatch.setattr(evaluator.Evaluator, "_encoded", watched)
    monkeypatch.setattr(evaluator, "ROWS_ENCODED_AT_ONCE", 7)
    monkeypatch.setattr(evaluator, "RESIDENT_BYTES", room)
    run(tmp_path / "pieces", *RIDGE, base=SMALL)
    assert max(sizes) == 7
    assert outcome(tmp_path / "pieces") == outcome(tmp_path / "whole")
