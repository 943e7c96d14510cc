import shutil
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from support import config_of

from client_app.hosted import site_client
from client_app.protocol.requests import SiteTask
from client_app.site.policy_file import PolicyFile
from client_app.site.settings import Site
from continual.data.encoders.cache import PART_SIZE
from continual.data.encoders.embedding import embed_texts, encoding_on
from faircfl import Emotions, Images, Npz, Table, UserError

TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}


@pytest.fixture
def bert(tmp_path, save_bert):
    return str(tmp_path / "bert"), save_bert(tmp_path / "bert")


@pytest.fixture
def batches(bert, monkeypatch):
    """Each batch that any BERT is given, as (its size, its device, whether it is in bfloat16)."""
    seen, forward = [], type(bert[1]).forward

    def watched(model, input_ids, **more):
        seen.append((len(input_ids), input_ids.device.type, torch.is_autocast_enabled("cpu")))
        return forward(model, input_ids, **more)

    monkeypatch.setattr(type(bert[1]), "forward", watched)
    return seen


def test_text_embeddings_are_the_models_mean_without_padding(bert, tmp_path):
    folder, model = bert
    (tmp_path / "t.csv").write_text("say,n,label\ngood bad day day,5,a\nbad,6,b\n")
    data = Table(path=str(tmp_path), text="say", encoder=folder, length=3).load(0)
    with torch.no_grad():
        ids = ([2, 5, 6, 7, 3], [2, 6, 3])
        expected = [model(torch.tensor([row])).last_hidden_state[0].mean(0) for row in ids]
    np.testing.assert_allclose(data.train.x, np.column_stack([[5, 6], expected]), atol=1e-5)
    assert data.spec.scaled == tuple(range(1, 9))
    (tmp_path / "lines.txt").write_text("bad;anger\n")
    lines = Emotions(path=str(tmp_path / "lines.txt"), encoder=folder).load(0)
    np.testing.assert_allclose(lines.train.x[0], expected[1], atol=1e-5)


def test_the_cache_follows_content_and_survives_damage(bert, batches, tmp_path):
    folder, model = bert
    spec, first = embed_texts(folder, ["good"], 4)
    copy = str(shutil.copytree(folder, tmp_path / "copy"))
    assert (embed_texts(copy, ["good"], 4)[0], len(batches)) == (spec, 1)
    (cached,) = (tmp_path / "cache").rglob("*.npy")
    cached.write_bytes(cached.read_bytes()[:-4])
    np.testing.assert_array_equal(embed_texts(folder, ["good"], 4)[1], first)
    assert not np.allclose(embed_texts(folder, ["bad"], 4)[1], first)
    type(model)(model.config).save_pretrained(copy)
    other_spec, other = embed_texts(copy, ["good"], 4)
    assert other_spec != spec
    assert not np.allclose(other, first)


def test_an_interrupted_encoding_goes_on_where_it_stopped(
    bert, batches, tmp_path, monkeypatch, capsys
):
    import tqdm

    distinct = ["good bad day", "bad", "day day", "good", "bad bad bad bad", "good day", "day"]
    with monkeypatch.context() as patch:
        patch.setenv("FAIRCFL_CACHE", str(tmp_path / "other"))
        expected = np.concatenate([embed_texts(bert[0], [text], 4)[1] for text in distinct])
    texts, done = distinct * 100, 2 * PART_SIZE
    forward, progress_bar = type(bert[1]).forward, tqdm.tqdm

    def encoded():
        return sum(size for size, *_ in batches)

    def interrupted(*inputs, **more):
        if encoded() > done:
            raise KeyboardInterrupt
        return forward(*inputs, **more)

    batches.clear()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(type(bert[1]), "forward", interrupted)
        embed_texts(bert[0], texts, 4)
    batches.clear()
    monkeypatch.setattr(tqdm, "tqdm", lambda **options: progress_bar(**options | {"delay": 0}))
    vectors = embed_texts(bert[0], texts, 4)[1]
    np.testing.assert_allclose(vectors, np.tile(expected, (100, 1)), atol=1e-5)
    assert encoded() == len(texts) - done
    assert f"{done}/{len(texts)}" in capsys.readouterr().err
    assert len(list((tmp_path / "cache").rglob("*.npy"))) == 1


def test_bfloat16_is_close_and_cached_apart(bert):
    spec, exact = embed_texts(bert[0], ["good day"], 4)
    with encoding_on("cpu", "bfloat16"):
        same_spec, rounded = embed_texts(bert[0], ["good day"], 4)
    assert (same_spec, rounded.dtype) == (spec, np.float32)
    assert 0 < np.abs(rounded - exact).max() < 0.05
    assert np.array_equal(embed_texts(bert[0], ["good day"], 4)[1], exact)


@pytest.mark.parametrize(
    ("precision", "native", "expected"),
    [
        ("auto", True, True),
        ("auto", False, False),
        ("float32", True, False),
        ("bfloat16", False, True),
    ],
)
def test_a_site_encodes_later_tasks_as_its_run_says(
    precision, native, expected, bert, batches, tmp_path, monkeypatch
):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    overrides = [f"data.encoder={bert[0]}", f"encoder_precision={precision}", "device=cpu"]
    (tmp_path / "site").mkdir()
    site = Site("a", tmp_path / "site", tmp_path / "state", PolicyFile(split_key="seed"))
    task = SiteTask.for_sites(config_of(["data=sites", *overrides]))
    streams = site_client(task, site, "run").streams
    (tmp_path / "site" / "1.txt").write_text("good;joy\nbad;anger\n")
    assert len(streams.tasks("a")[0]) == 2
    assert batches == [(2, "cpu", expected)]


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

    plain = np.full((1, 3, 8, 8), 255, np.uint8)
    np.savez(tmp_path / "x.npz", x=plain, y=[0])
    source = Npz(path=str(tmp_path), encoder=str(folder))
    with torch.no_grad(), encoding_on("cpu", "float32", 16):
        output = model(torch.ones(1, 3, 16, 16), interpolate_pos_encoding=True)
        resized = source.load(0).train.x
    np.testing.assert_allclose(resized, output.last_hidden_state[:, 0], atol=1e-5)
    assert np.abs(resized - source.load(0).train.x).max() > 1e-3


def test_a_size_needs_a_pretrained_encoder_of_images():
    with pytest.raises(UserError, match="encoder_size needs"):
        config_of(["encoder_size=64", "data.encoder=edges"])
    with pytest.raises(UserError, match="the data is text"), encoding_on("cpu", "float32", 64):
        embed_texts("some/model", ["good"], 4)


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
