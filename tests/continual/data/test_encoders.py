import shutil
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from continual.data import pretrained
from continual.data.emotions import Emotions
from continual.data.encoders import embed_texts
from continual.data.images import Images
from continual.data.npz import Npz
from continual.data.table import Table
from faircfl.core.errors import UserError

TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "day"]


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRCFL_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def bert(tmp_path):
    transformers = pytest.importorskip("transformers")
    model = transformers.BertModel(transformers.BertConfig(vocab_size=len(WORDS), **TINY)).eval()
    model.save_pretrained(tmp_path / "bert")
    (tmp_path / "bert" / "vocab.txt").write_text("\n".join(WORDS))
    return str(tmp_path / "bert"), model


def test_text_embeddings_are_the_models_mean_without_padding(bert, tmp_path):
    folder, model = bert
    (tmp_path / "t.csv").write_text("say,n,label\ngood bad day day,5,a\nbad,6,b\n")
    data = Table(path=str(tmp_path), text="say", encoder=folder, length=3).load(0)
    with torch.no_grad():
        ids = ([2, 5, 6, 7, 3], [2, 6, 3])
        expected = [model(torch.tensor([row])).last_hidden_state[0].mean(0) for row in ids]
    np.testing.assert_allclose(data.train.x, np.column_stack([[5, 6], expected]), atol=1e-5)
    assert data.spec.scaled == tuple(range(9))
    (tmp_path / "lines.txt").write_text("bad;anger\n")
    lines = Emotions(path=str(tmp_path / "lines.txt"), encoder=folder).load(0)
    np.testing.assert_allclose(lines.train.x[0], expected[1], atol=1e-5)


def test_the_cache_follows_content_and_survives_damage(bert, tmp_path, monkeypatch):
    folder, model = bert
    calls, encode = [], pretrained.encode_texts
    monkeypatch.setattr(pretrained, "encode_texts", lambda *a: calls.append(a) or encode(*a))
    spec, first = embed_texts(folder, ["good"], 4)
    copy = str(shutil.copytree(folder, tmp_path / "copy"))
    assert (embed_texts(copy, ["good"], 4)[0], len(calls)) == (spec, 1)
    (cached,) = (tmp_path / "cache").rglob("*.npy")
    cached.write_bytes(cached.read_bytes()[:-4])
    np.testing.assert_array_equal(embed_texts(folder, ["good"], 4)[1], first)
    assert not np.allclose(embed_texts(folder, ["bad"], 4)[1], first)
    type(model)(model.config).save_pretrained(copy)
    other_spec, other = embed_texts(copy, ["good"], 4)
    assert other_spec != spec
    assert not np.allclose(other, first)


def test_image_embeddings_skip_an_untrained_pooler(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.ViTConfig(image_size=8, patch_size=4, **TINY)
    model, folder = transformers.ViTModel(config, add_pooling_layer=False).eval(), tmp_path / "vit"
    model.save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 8, "width": 8}).save_pretrained(folder)
    image = np.random.default_rng(0).integers(0, 256, (1, 3, 8, 8), dtype=np.uint8)
    np.savez(tmp_path / "x.npz", x=image, y=[0])
    (tmp_path / "files" / "a").mkdir(parents=True)
    Image.fromarray(image[0].transpose(1, 2, 0)).save(tmp_path / "files" / "a" / "1.png")
    with torch.no_grad():
        expected = model(torch.tensor(image) / 127.5 - 1).last_hidden_state[:, 0]
    for source in (
        Npz(path=str(tmp_path), encoder=str(folder)),
        Images(path=str(tmp_path / "files"), size=8, encoder=str(folder)),
    ):
        np.testing.assert_allclose(source.load(0).train.x, expected, atol=1e-5)


def test_incomplete_or_pickled_weights_are_refused(bert, tmp_path):
    folder, model = bert
    model.config.num_hidden_layers = 2
    model.config.save_pretrained(folder)
    with pytest.raises(UserError, match=r"lack \d+ weights"):
        embed_texts(folder, ["good"], 4)
    (tmp_path / "bert" / "model.safetensors").rename(tmp_path / "bert" / "pytorch_model.bin")
    with pytest.raises(UserError, match=r"no \.safetensors"):
        embed_texts(folder, ["good"], 4)


def test_without_the_extra_the_error_names_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(UserError, match=r"faircfl\[encoders\]"):
        embed_texts(str(tmp_path), ["good"], 4)
