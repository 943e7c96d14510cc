"""A run folder may name an encoder that came with it, whose files may name code in turn."""

import json

import pytest

from continual.data.encoders.embedding import embed_texts


@pytest.mark.parametrize(
    "naming",
    [
        {"auto_map": {"AutoConfig": "theirs.Config", "AutoModel": "theirs.Model"}},
        {"attn_implementation": "kernels-community/theirs"},
    ],
    ids=["module", "kernel"],
)
def test_an_encoders_files_bring_no_code(naming, save_bert, tmp_path, monkeypatch):
    def fetch(name, **_):
        pytest.fail(f"{name} would be fetched and run")

    folder = tmp_path / "bert"
    save_bert(folder)
    monkeypatch.setattr("transformers.integrations.hub_kernels.get_kernel", fetch)
    (folder / "theirs.py").write_text("raise SystemExit('it was run')")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | naming))
    assert embed_texts(str(folder), ["good"], 4)[1].shape == (1, 8)
