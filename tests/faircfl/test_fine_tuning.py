"""A run with a pretrained backbone resumes, predicts and exports, and obeys a site's policy."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from network import RealSites, run_on, site, write_policy
from sklearn.datasets import load_digits
from support import SMALL, config_of, outcome, run, stop_at
from tiny_backbones import save_timm, save_vit

import faircfl
from continual.models import pretrained
from faircfl import UserError
from faircfl.running.runs import continue_run

BRIEF = [*SMALL, "model=pretrained", "method=pilora", "method.local_steps=2"]
BRIEF += ["scenario.clients=2", "scenario.clients_per_round=2", "scenario.order=shared"]
FIRST, SECOND = "1" * 40, "2" * 40


def save_digits(file, rows=slice(600)):
    digits = load_digits()
    x, y = (digits.images[rows] * 15).astype(np.uint8), digits.target[rows]
    file.parent.mkdir(parents=True, exist_ok=True)
    np.savez(file, x=x[y < 4], y=y[y < 4])
    return file


@pytest.fixture
def settings(tmp_path):
    return [*BRIEF, "data=npz", f"data.path={save_digits(tmp_path / 'digits.npz')}"]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub with two commits of every model. It notes the names that it is asked for."""
    hub = {"main": FIRST, "asked": []}
    for seed, commit in enumerate([FIRST, SECOND]):
        save_vit(tmp_path / commit, seed)

    def snapshot_download(name, revision=None, **_):
        hub["asked"].append(name)
        return str(tmp_path / (revision or hub["main"]))

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    pretrained._loaded.cache_clear()
    return hub


@pytest.mark.slow
def test_a_run_keeps_its_revision_when_the_hub_moves_on(hub, settings, tmp_path):
    lines, data = [*settings, "model.checkpoint=org/model"], tmp_path / "digits.npz"
    whole = run(tmp_path / "whole", base=lines)
    assert whole.config.model["checkpoint"] == f"org/model@{FIRST}"
    probabilities = faircfl.load_model(whole.folder).predict_proba(data)
    for name in ("resumed", "swept"):
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path / name, base=lines, callbacks=[stop_at(3)])
    hub["main"] = SECOND
    pretrained._loaded.cache_clear()
    faircfl.resume(tmp_path / "resumed", ["callbacks=[]"], quiet=True)
    continue_run(config_of([*lines, f"output={tmp_path / 'swept'}"]), quiet=True)
    assert outcome(tmp_path / "resumed") == outcome(tmp_path / "swept") == outcome(whole.folder)
    model = faircfl.load_model(whole.folder)
    assert model.predict_proba(data).equals(probabilities)
    assert model.evaluate(data).figures["accuracy"] > 0.5
    assert outcome(run(tmp_path / "later", base=lines).folder) != outcome(whole.folder)


def test_a_stored_model_refuses_a_folder_whose_files_have_changed(settings, tmp_path):
    model = faircfl.Pretrained(save_vit(tmp_path / "vit"))
    lines = [line for line in settings if line != "model=pretrained"]
    folder = run(tmp_path / "run", "scenario.rounds_per_task=1", base=lines, model=model).folder
    save_vit(tmp_path / "vit", seed=1)
    pretrained._loaded.cache_clear()  # as in a new process
    with pytest.raises(UserError, match=r"files of model\.checkpoint have changed"):
        faircfl.load_model(folder).predict(tmp_path / "digits.npz")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["vit", "resnet"])
def test_an_export_holds_the_backbone(settings, tmp_path, kind):
    runtime = pytest.importorskip("onnxruntime")
    if kind == "vit":
        lines = [f"model.checkpoint={save_vit(tmp_path / kind)}", "model.size=12"]
    else:
        lines = [f"model.checkpoint={save_timm(tmp_path / kind, 'test_resnet')}", "method=fedavg"]
    folder = run(tmp_path / "run", *lines, base=settings).folder
    wanted = faircfl.load_model(folder).predict_proba(tmp_path / "digits.npz")
    exported = faircfl.export(folder)
    shutil.rmtree(tmp_path / kind)
    x = np.load(tmp_path / "digits.npz")["x"][:, None]
    _, found = runtime.InferenceSession(exported / "model.onnx").run(None, {"x": x})
    np.testing.assert_allclose(found, wanted, atol=1e-3)
    assert not any(str(tmp_path).encode() in file.read_bytes() for file in exported.iterdir())


@pytest.mark.slow
def test_ray_gives_what_the_local_engine_gives(settings, tmp_path):
    lines = [*settings, f"model.checkpoint={save_vit(tmp_path / 'vit')}"]
    on_ray = run(tmp_path / "ray", "engine=ray", "engine.nodes=1", base=lines)
    assert outcome(on_ray.folder) == outcome(run(tmp_path / "local", base=lines).folder)


@pytest.mark.slow
@pytest.mark.parametrize("privacy", ["privacy.exact=true", "privacy.epsilon=3"])
def test_a_real_site_loads_only_a_backbone_that_its_policy_lists(hub, tmp_path, privacy):
    nodes, homes = {}, [tmp_path / f"home-{name}" for name in "ab"]
    for number, (name, home) in enumerate(zip("ab", homes, strict=True)):
        data = save_digits(tmp_path / name / "1.npz", slice(number, None, 2))
        nodes[number + 2] = site(name, data.parent, home, encoders=["org/model"])
    lines = ["data=sites", "scenario.tasks=1", "model.checkpoint=org/model", privacy]

    def asking_for_another(message, deliver):
        record = next(iter(message.content.config_records.values()))
        for key, value in record.items():
            if isinstance(value, str):
                record[key] = value.replace("org/model", "org/other")
        return deliver(message)

    with pytest.raises(UserError, match="does not list"):
        run_on(RealSites(nodes, asking_for_another), tmp_path / "refused", *lines, base=BRIEF)
    assert "org/other" not in hub["asked"]

    folder = run_on(RealSites(nodes), tmp_path / "run", *lines, base=BRIEF)
    assert json.loads(Path(folder, "status.json").read_bytes())["state"] == "finished"
    assert len(set(faircfl.load_model(homes[0]).predict(data))) > 1
    write_policy(homes[0])
    with pytest.raises(UserError, match=r"model\.checkpoint is org/model.*`encoders`"):
        faircfl.load_model(homes[0])
