"""The GPU's code paths, on tests/pretend_device.py. This shows nothing of CUDA's own kernels."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pretend_cases
import pytest
from support import merged, run
from tiny_backbones import save_vit
from toy_federation import ToyFederation, toy

import faircfl
from continual.methods.ewc import FedAvgEwc
from continual.runtime.storage import load_state
from faircfl.config.choices import CONF_FOLDER
from server_app.store.stored_run import StoredRun

METHODS = sorted(path.stem for path in (CONF_FOLDER / "method").glob("*.yaml"))
SHORT = [
    *("scenario.tasks=2", "scenario.rounds_per_task=1", "scenario.clients=2"),
    *("scenario.clients_per_round=2", "device=cpu", "workers=2", "precision=float32"),
]
FEDCIL = ["method.local_steps=2", "method.server_steps=2", "model=mlp", "model.width=16"]
DESCENT = ["method.local_steps=2", "model=mlp", "model.width=16"]
OPTIONS = {
    "fedcil": FEDCIL,
    "ridge": ["method.features=16"],
    "joint": ["method.epochs=1", "method.jitter=0.1"],
    "target": ["method.local_steps=2", "method.inversion_steps=2"],
    "pilora": ["method.local_steps=2", "model=pretrained"],
    "frozen": [],
    "majority": [],
}


@pytest.fixture(scope="module")
def on_device():
    with ProcessPoolExecutor(1, get_context("spawn"), pretend_cases.install) as process:
        yield lambda *call: process.submit(pretend_cases.call, *call).result()


def weights_and_log(folder):
    arrays = load_state(folder / "model.safetensors").arrays
    weights = np.concatenate([[], *(arrays[name].ravel() for name in sorted(arrays))])
    return weights, StoredRun.open(folder).log().select_dtypes("number").to_numpy()


@pytest.mark.parametrize(
    "line",
    [
        "method=fedcil",
        *(
            pytest.param(line, marks=pytest.mark.slow)
            for line in (
                *(f"method={name}" for name in METHODS if name != "fedcil"),
                "method=fedcil method.generators=averaged",
                "method=fedcil method.align=true",
                "method=fedcil method.align=true method.generators=averaged",
                "method=fedcil method.components=0",
                "method=fedcil method.adversarial=false",
                "method=fedcil method.image_size=4",
                "method=fedcil control=alone",
                "method=fedavg method.ditto=0.1",
            )
        ),
    ],
)
def test_a_whole_run_gives_what_it_gives_on_the_cpu(line, on_device, tmp_path):
    method = line.split()[0].removeprefix("method=")
    overrides = merged(SHORT, line.split(), OPTIONS.get(method, DESCENT))
    if "model=pretrained" in overrides:
        overrides.append(f"model.checkpoint={save_vit(tmp_path / 'vit')}")
    failures, operations, graphs = on_device("whole_run", tmp_path / "device", overrides)
    assert not failures and operations and bool(graphs) == (method == "fedcil")
    run(tmp_path / "cpu", base=overrides)
    (weights, log), (cpu_weights, cpu_log) = map(
        weights_and_log, (tmp_path / "device", tmp_path / "cpu")
    )
    assert np.linalg.norm(weights - cpu_weights) <= 1e-3 * np.linalg.norm(cpu_weights)
    assert np.abs(log - cpu_log).sum() <= 2  # rounding may tip a sample over


@pytest.mark.slow
@pytest.mark.parametrize("model", ["batch_norm", "lenet", "lstm"])
def test_other_models_give_what_they_give_on_the_cpu(model, on_device):
    methods = [FedAvgEwc(2)] + [faircfl.FedCIL(2, 2, 4)] * (model != "lstm")
    for method in methods:
        expected = ToyFederation(method, *toy(model)).run(1).scores().detach()
        np.testing.assert_allclose(on_device("toy_scores", method, model), expected, atol=1e-4)


def test_the_captured_thesis_step_has_few_operations(on_device):
    counts = on_device("thesis_step")
    assert counts.total() <= 165
    assert counts["_to_copy"] <= 9
    # Four layers of the generator, and two passes of the critic's three.
    assert counts["convolution"] == counts["convolution_backward"] == 4 + 2 * 3
    assert counts["_fused_adam_"] == 2


@pytest.mark.parametrize("bfloat16", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_graphs_train_as_eager_steps_do(bfloat16, on_device):
    on_device("graphs_train_as_eager_steps_do", bfloat16)


@pytest.mark.parametrize(
    "case",
    [
        "refuses_what_a_gpu_refuses",
        "only_the_captured_step_is_autotuned",
        "an_outgrown_graph_leaves_the_others_their_workspace",
        "another_run_frees_all_graphs_before_it_makes_its_own",
        "a_failed_capture_is_an_error_in_tests",
        "a_failed_capture_is_noted_in_each_round_and_restores_the_stream",
        "a_failing_client_is_noted_and_costs_the_others_no_graph",
        "a_client_that_diverges_is_no_fallback",
        "no_more_clients_than_workers_train_at_once",
    ],
)
def test_on_the_device(case, on_device):
    """The assertions are in tests/pretend_cases.py."""
    on_device(case)
