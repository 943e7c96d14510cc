"""A private site's embedding of a text owes not even its rounding to the other texts."""

import numpy as np

from continual.data.encoders.embedding import embed_texts, encoding_on
from continual.data.encoders.pooling import pool


def test_a_longer_text_changes_no_bit_of_the_others(tmp_path, save_bert, monkeypatch):
    def rounding_by_padding(hidden, *how):  # a model as small as this one rounds alike in any batch
        return pool(hidden, *how) + 1e-3 * hidden.shape[1]

    monkeypatch.setattr("continual.data.encoders.pretrained.pool", rounding_by_padding)
    save_bert(tmp_path / "bert")
    texts = ["good", "bad day", "good good day"]

    def is_unchanged(one_at_a_time):
        with encoding_on("cpu", "float32", None, one_at_a_time):
            _, before = embed_texts(str(tmp_path / "bert"), texts, 24)
            _, after = embed_texts(str(tmp_path / "bert"), [*texts, "good " * 20], 24)
        return np.array_equal(before, after[:-1])

    assert not is_unchanged(one_at_a_time=False)
    assert is_unchanged(one_at_a_time=True)
