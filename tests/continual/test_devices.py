"""The GPU is always pretended here, so that every machine gives the same result."""

import pytest
import torch
from support import SMALL, run

from continual.runtime import fallbacks
from continual.runtime.devices import choose_device
from faircfl import UserError

WHEEL = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120"


@pytest.fixture
def pretend_gpu(monkeypatch, request):
    def pretend(capability, built_for, hip=None):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "get_arch_list", built_for.split)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
        # A process warns of each GPU once, so each test has its own.
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda: request.node.name)
        monkeypatch.setattr(torch.version, "hip", hip)

    monkeypatch.delenv(fallbacks.STRICT)
    yield pretend
    fallbacks.drain()


@pytest.mark.parametrize(
    ("capability", "built_for"),
    [
        ((7, 5), WHEEL),
        ((8, 9), WHEEL),
        ((10, 3), WHEEL),
        ((13, 0), WHEEL),
        ((9, 0), "sm_80 compute_80"),
        ((9, 0), "sm_90a"),
        ((10, 3), "sm_100f"),
        ((6, 1), ""),
        ((6, 1), "sm_75 a_later_form"),
    ],
)
def test_a_gpu_that_can_run_torchs_code_is_used(pretend_gpu, capability, built_for):
    pretend_gpu(capability, built_for)
    assert [choose_device(name).type for name in ("auto", "cuda")] == ["cuda", "cuda"]
    assert not fallbacks.drain()


@pytest.mark.parametrize(
    ("capability", "built_for"),
    [
        ((6, 1), WHEEL),
        ((7, 0), WHEEL),
        ((8, 0), "sm_86"),
        ((12, 0), "sm_80 sm_90"),
        ((8, 6), "compute_90"),
        ((10, 3), "sm_100a"),
        ((10, 0), "compute_90a"),
        ((12, 0), "compute_100f"),
    ],
)
def test_a_gpu_without_kernels_is_passed_over_or_refused(
    pretend_gpu, capability, built_for, caplog
):
    pretend_gpu(capability, built_for)
    assert [choose_device(name).type for name in ("auto", "auto", "cpu")] == ["cpu"] * 3
    assert caplog.text.count("device=auto uses the CPU") == 1
    cause = rf"no kernels for .*\(sm_{capability[0]}{capability[1]}\), only for {built_for[:5]}"
    with pytest.raises(UserError, match=cause):
        choose_device("cuda")


def test_a_rocm_build_is_not_judged_by_nvidias_names(pretend_gpu):
    pretend_gpu((10, 3), "gfx900 gfx90a gfx1030", hip="6.4")
    assert [choose_device(name).type for name in ("auto", "cuda")] == ["cuda", "cuda"]


def test_a_run_notes_that_it_left_the_gpu_idle(pretend_gpu, tmp_path):
    pretend_gpu((6, 1), WHEEL)
    # Torch's Adam would ask the pretended GPU for its stream, and ridge needs no Adam.
    run(tmp_path / "auto", "device=auto", "method=ridge", "method.features=16", base=SMALL)
    assert "computed on the CPU" in (tmp_path / "auto" / "status.json").read_text()
    with pytest.raises(UserError, match="no kernels"):
        run(tmp_path / "cuda", "device=cuda")
    assert not (tmp_path / "cuda").exists()


def test_only_a_request_chooses_mps(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert [choose_device(name).type for name in ("auto", "mps")] == ["cpu", "mps"]
    with pytest.raises(UserError, match="no such device"):
        choose_device("cuda")
