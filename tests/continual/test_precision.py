"""What the machine has is always pretended here, so that every machine gives the same result."""

import json
from pathlib import Path

import pytest
import torch
from support import TINY, config_of, outcome, run

import faircfl
from continual import precision
from continual.data.types import Spec
from continual.runtime import devices
from faircfl.config.compose import validate
from faircfl.running.runs import start
from server_app.opening import stored_config
from server_app.store.migrations import upgraded

IMAGES = Spec("image", (1, 32, 32))
THESIS = "experiment=thesis "
FIXTURES = Path(__file__).parents[1] / "fixtures"


def pretend(monkeypatch, native, cuda=False):
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: native)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)


def settled(line, spec=IMAGES):
    return precision.with_settled_precision(config_of(line.split()), spec).precision


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (THESIS, "bfloat16"),
        (THESIS + "control=alone", "bfloat16"),
        (THESIS + "precision=float32", "float32"),
        (THESIS + "method.image_size=16", "float32"),
        (THESIS + "method.batch_size=4", "float32"),
        (THESIS + "model.widths=[16]", "float32"),
        (THESIS + "model.generator_widths=[32]", "float32"),
        (THESIS + "engine=ray engine.address=auto", "gpu"),
        ("model=acgan method=fedavg", "float32"),
        ("model=acgan method.adversarial=false", "float32"),
        ("", "float32"),
    ],
)
def test_a_cpu_with_bfloat16_uses_it_for_a_gan_of_the_thesis_size(line, expected, monkeypatch):
    pretend(monkeypatch, native=True)
    assert settled(line) == expected


@pytest.mark.parametrize("cuda", [False, True])
def test_bfloat16_is_emulated_only_on_request(cuda, monkeypatch):
    pretend(monkeypatch, native=False, cuda=cuda)
    assert (settled(THESIS), settled("precision=bfloat16")) == ("float32", "bfloat16")


def test_a_gpu_uses_bfloat16_for_any_model_and_each_real_site_goes_by_its_own(monkeypatch):
    pretend(monkeypatch, native=True, cuda=True)
    assert (settled(""), settled("", spec=None)) == ("bfloat16", "gpu")
    at_sites = [config_of(["precision=gpu", f"device={device}"]) for device in ("cuda", "cpu")]
    assert [devices.make_setup(each, IMAGES, 2).bfloat16 for each in at_sites] == [True, False]


@pytest.mark.parametrize("began", ["float32", "bfloat16"])
@pytest.mark.parametrize("as_a_sweep", [pytest.param(False, marks=pytest.mark.slow), True])
def test_a_run_keeps_its_precision_on_another_machine(began, as_a_sweep, tmp_path, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    folder = tmp_path / "moved"
    monkeypatch.setattr(precision, "_bfloat16_wins", lambda *_: began == "bfloat16")
    with pytest.raises(KeyboardInterrupt):
        run(folder, callbacks=[stop])
    assert stored_config(folder).precision == began
    monkeypatch.setattr(precision, "_bfloat16_wins", lambda *_: began != "bfloat16")
    if as_a_sweep:  # which goes on from its plan, where the precision is still auto
        start(config_of([*TINY, f"output={folder}"]), None, quiet=True)
    else:
        faircfl.resume(folder, quiet=True)
    assert outcome(folder) == outcome(run(tmp_path / "asked", f"precision={began}").folder)


def test_runs_that_were_stored_with_auto_stay_float32_on_a_cpu(monkeypatch):
    pretend(monkeypatch, native=True)
    monkeypatch.setattr(precision, "_bfloat16_wins", lambda *_: True)
    stored = [json.loads(file.read_text())["config"] for file in FIXTURES.glob("**/run.json")]
    old = [config for config in stored if config["precision"] == "auto"]
    assert {"train_alone" in config for config in old} == {False, True}  # formats 1 and 2
    for config in old:
        assert not devices.make_setup(validate(upgraded(config)), IMAGES, 2).bfloat16
        if "train_alone" not in config:  # so are the runs that its sweep has yet to begin
            planned = precision.with_settled_precision(validate(upgraded(config)), IMAGES)
            assert planned.precision == "gpu"


def test_only_a_request_chooses_mps(monkeypatch):
    pretend(monkeypatch, native=False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert [devices.choose_device(name).type for name in ("auto", "mps")] == ["cpu", "mps"]
