"""A run names the exact files and the pooling of its encoder, and uses those or refuses."""

import hashlib
import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from network import RealSites, run_on, site
from support import config_of, outcome, run, stop_at

import faircfl
from continual.data.encoders.checkpoint import with_pinned_encoder
from continual.data.encoders.embedding import embed_texts, pooling_of
from faircfl import UserError
from faircfl.running.runs import continue_run

TEXTS = ["good bad day", "bad"]
TOKENS = [[2, 5, 6, 7, 3], [2, 6, 3]]
FIRST, SECOND = "1" * 40, "2" * 40
RIDGE = ["method=ridge", "method.features=16", "scenario.tasks=1", "scenario.rounds_per_task=2"]
RIDGE += ["scenario.clients=2", "scenario.clients_per_round=2", "encoder_precision=float32"]


def declare(folder, **pooling):
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(pooling))


def pooled(model, pool):
    with torch.no_grad():
        return [pool(model(torch.tensor([row])).last_hidden_state[0].numpy()) for row in TOKENS]


def first_token(hidden):
    return hidden[0]


def mean(hidden):
    return hidden.mean(0)


def assert_embeds(encoder, model, pool):
    spec, vectors = embed_texts(str(encoder), TEXTS, 4)
    np.testing.assert_allclose(vectors, pooled(model, pool), atol=1e-5)
    return spec


def pinned(encoder, **options):
    config = config_of(["data=emotions", f"data.encoder={encoder}"])
    return with_pinned_encoder(config, **options).data["encoder"]


@pytest.fixture
def hub(tmp_path, monkeypatch, save_bert):
    """A hub with two commits of a model that declares its first token. `main` is the first."""
    hub = SimpleNamespace(main=FIRST, is_up=True, models={})
    for commit in (FIRST, SECOND):
        hub.models[commit] = save_bert(tmp_path / "hub" / commit)
        declare(tmp_path / "hub" / commit, pooling_mode_cls_token=True)

    def snapshot_download(name, revision=None, allow_patterns=None, ignore_patterns=None):
        from huggingface_hub.utils import filter_repo_objects

        if not hub.is_up:
            raise ConnectionError("the hub is down")
        commit = hub.main if revision in (None, "main") else revision
        source, target = tmp_path / "hub" / commit, tmp_path / "snapshots" / commit
        names = [file.relative_to(source).as_posix() for file in source.rglob("*.*")]
        patterns = {"allow_patterns": allow_patterns, "ignore_patterns": ignore_patterns}
        for file in filter_repo_objects(names, **patterns):
            (target / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / file, target / file)
        return str(target)

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    return hub


@pytest.fixture
def table(tmp_path):
    rows = [f"{word} {'day ' * (n % 3)}{n},{word}" for n in range(30) for word in ("good", "bad")]
    (tmp_path / "t.csv").write_text("\n".join(["say,label", *rows]))
    return ["data=table", f"data.path={tmp_path / 't.csv'}", "data.text=say"]


@pytest.mark.parametrize(
    ("declared", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, first_token),
        ({"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}, mean),
        ({"pooling_mode_max_tokens": True}, lambda h: h.max(0)),
        ({"pooling_mode_lasttoken": True}, lambda h: h[-1]),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, lambda h: h.sum(0) / len(h) ** 0.5),
        (
            {"pooling_mode_weightedmean_tokens": True},
            lambda h: np.average(h, 0, weights=range(1, len(h) + 1)),
        ),
        (
            {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True},
            lambda h: np.r_[h[0], h.mean(0)],
        ),
        ({"pooling_mode": "cls"}, first_token),
    ],
)
def test_the_declared_pooling_is_used_unless_another_is_named(declared, pool, save_bert, tmp_path):
    model = save_bert(tmp_path / "bert")
    declare(tmp_path / "bert", **declared)
    spec = assert_embeds(tmp_path / "bert", model, pool)
    assert assert_embeds(pinned(tmp_path / "bert"), model, pool) == spec
    assert (assert_embeds(f"{tmp_path / 'bert'}:mean", model, mean) == spec) == (pool is mean)
    assert_embeds(f"{tmp_path / 'bert'}:{pooling_of(spec)}", model, pool)


def test_a_pooling_that_is_unknown_or_missing_is_refused(save_bert, tmp_path):
    model = save_bert(folder := tmp_path / "bert")
    (folder / "modules.json").write_text('[{"type": "sentence_transformers.models.Pooling"}]')
    with pytest.raises(UserError, match=r"lack the pooling.*NAME:mean"):
        pinned(folder)
    declare(folder, pooling_mode="attention")
    with pytest.raises(UserError, match=r"none of cls.*NAME:mean"):
        pinned(folder)
    assert_embeds(pinned(f"{folder}:mean"), model, mean)


def test_a_pin_holds_when_the_hub_moves_on_and_a_bare_name_follows_it(hub, tmp_path):
    pin = pinned("org/model")
    assert pin == pinned("org/model@main") == pinned(pin) == f"org/model@{FIRST}:cls"
    assert not list((tmp_path / "snapshots").rglob("*.safetensors"))
    spec = assert_embeds("org/model", hub.models[FIRST], first_token)
    hub.main = SECOND
    assert assert_embeds("org/model", hub.models[SECOND], first_token) != spec
    hub.is_up = False  # the cache needs no hub
    assert assert_embeds(pin, hub.models[FIRST], first_token) == spec
    hub.is_up = True
    shutil.rmtree(tmp_path / "cache")
    assert assert_embeds(pin, hub.models[FIRST], first_token) == spec


def test_an_unpinned_encoder_has_the_mean_and_the_columns_and_cache_key_of_format_2(hub, tmp_path):
    assert pinned("org/model@unpinned") == "org/model@unpinned"
    spec = assert_embeds("org/model@unpinned", hub.models[FIRST], mean)
    assert spec.columns[0] == "org/model[0]"
    content = hashlib.sha256(json.dumps([4, *TEXTS]).encode()).hexdigest()
    key = hashlib.sha256(json.dumps([1, "org/model", content]).encode()).hexdigest()
    assert (tmp_path / "cache" / "embeddings" / f"{key}.npy").exists()

    folder = tmp_path / "hub" / FIRST
    spec = assert_embeds(f"{folder}@unpinned", hub.models[FIRST], mean)
    shutil.rmtree(folder / "1_Pooling")
    assert embed_texts(str(folder), TEXTS, 4)[0] == spec


def test_a_folders_pin_is_absolute_and_its_name_may_hold_an_at(save_bert, project):
    model = save_bert(project / "bert@2")
    pin = pinned("./bert@2")
    assert re.fullmatch(re.escape(str(project.resolve() / "bert@2")) + "@[0-9a-f]{16}", pin)
    assert_embeds(pin, model, mean)
    save_bert(project / "bert")
    assert pinned("./bert:cls").startswith(f"{project.resolve() / 'bert'}@")


@pytest.mark.parametrize("change", ["weights", "pooling"])
def test_a_run_refuses_a_folder_that_has_changed(change, save_bert, table, tmp_path):
    save_bert(folder := tmp_path / "bert")
    encoder = f"data.encoder={folder}"
    run(tmp_path / "whole", *table, encoder, base=RIDGE)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "cut", *table, encoder, base=RIDGE, callbacks=[stop_at(1)])
    if change == "weights":
        save_bert(folder)
    else:
        declare(folder, pooling_mode_cls_token=True)
    with pytest.raises(UserError, match=r"files of data\.encoder have changed"):
        faircfl.resume(tmp_path / "cut", quiet=True)
    with pytest.raises(UserError, match=r"files of data\.encoder have changed"):
        faircfl.load_model(tmp_path / "whole").predict(TEXTS)


def test_a_run_resumes_and_predicts_alike_after_the_hub_has_moved_on(hub, table, tmp_path):
    encoder = "data.encoder=org/model"
    run(tmp_path / "whole", *table, encoder, base=RIDGE)
    before = faircfl.load_model(tmp_path / "whole").predict_proba(TEXTS)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "cut", *table, encoder, base=RIDGE, callbacks=[stop_at(1)])
    hub.main = SECOND
    shutil.rmtree(tmp_path / "cache")
    faircfl.resume(tmp_path / "cut", quiet=True)
    assert outcome(tmp_path / "cut") == outcome(tmp_path / "whole")
    np.testing.assert_array_equal(faircfl.load_model(tmp_path / "cut").predict_proba(TEXTS), before)


def test_a_sweeps_run_goes_on_with_the_revision_that_it_began_with(hub, table, tmp_path):
    lines = [*table, *RIDGE, "data.encoder=org/model"]
    run(tmp_path / "whole", base=lines)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "cut", base=lines, callbacks=[stop_at(1)])
    hub.main = SECOND
    continue_run(config_of([*lines, f"output={tmp_path / 'cut'}"]), quiet=True)
    assert outcome(tmp_path / "cut") == outcome(tmp_path / "whole")


def test_real_sites_are_told_the_revision_and_an_export_names_it(hub, table, tmp_path):
    nodes = {}
    for number, name in enumerate("ab", 2):
        (tmp_path / name).mkdir()
        shutil.copy(tmp_path / "t.csv", tmp_path / name)
        nodes[number] = site(
            name, tmp_path / name, tmp_path / f"state-{name}", encoders=["org/model"]
        )

    def moving_on(message, deliver):
        hub.main = SECOND
        return deliver(message)

    lines = ["data=sites", "data.text=say", "data.encoder=org/model"]
    folder = run_on(RealSites(nodes, moving_on), tmp_path / "run", *lines, base=RIDGE)
    assert faircfl.load_model(folder).agreement.spec.columns[0] == f"org/model@{FIRST[:16]}:cls[0]"
    encoder = json.loads((faircfl.export(folder) / "inputs.json").read_text())["encoder"]
    assert [encoder[key] for key in ("name", "revision", "pooling")] == ["org/model", FIRST, "cls"]


def test_only_a_server_of_real_sites_may_do_without_the_model(hub, caplog):
    hub.is_up = False
    with pytest.raises(UserError, match="the hub is down"):
        pinned("org/model")
    assert pinned("org/model", required=False) == "org/model"
    assert "cannot pin data.encoder=org/model" in caplog.text
    assert pinned(f"org/model@{FIRST}:cls") == f"org/model@{FIRST}:cls"


def test_edges_and_a_plug_ins_own_option_are_left_alone():
    edges = config_of(["data.encoder=edges"])
    plug_in = edges.model_copy(update={"data": {"_target_": "mine.Source", "encoder": "one-hot"}})
    for config in (config_of([]), edges, plug_in):
        assert with_pinned_encoder(config) == config
