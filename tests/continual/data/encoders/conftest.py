import pytest


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRCFL_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def save_bert():
    """A function that saves a tiny BERT with new random weights in a folder, and returns it."""
    transformers = pytest.importorskip("transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "day"]

    def save(folder):
        config = transformers.BertConfig(
            vocab_size=len(words),
            hidden_size=8,
            num_hidden_layers=1,
            num_attention_heads=1,
            intermediate_size=8,
        )
        model = transformers.BertModel(config).eval()
        model.save_pretrained(folder)
        (folder / "vocab.txt").write_text("\n".join(words))
        return model

    return save
