"""These cases run in the pretend device's process, for test_pretend_device.py."""

import gc
import os
from collections import Counter
from dataclasses import dataclass, replace
from unittest.mock import patch

import numpy as np
import pretend_device
import pytest
import torch
from pretend_device import machine
from torch import nn
from toy_federation import ToyFederation, toy

from continual.methods.fedcil import FedCIL, acgan, graphs, loops
from continual.models.mlp import Mlp
from continual.runtime import fallbacks
from faircfl.core.errors import Diverged

METHOD = FedCIL(2, 2, 4, generators="averaged")


def install():
    torch.set_num_threads(1)
    pretend_device.install()
    acgan.SAMPLING_BATCH[pretend_device.NAME] = acgan.SAMPLING_BATCH["cuda"]
    graphs.can_capture = lambda device: device.type == pretend_device.NAME


def call(name, *arguments):
    """Run the case of this name, with no graphs left from earlier ones."""
    loops._CUDA_LOOPS = loops.LoopPool(loops._graphed_if_possible, torch.cuda.synchronize)
    gc.collect()
    gc.freeze()
    machine.__init__()
    fallbacks.drain()
    try:
        with pretend_device.active(), patch.dict(os.environ):
            return globals()[name](*arguments)
    except pytest.fail.Exception as error:  # it cannot be pickled
        raise AssertionError(str(error)) from None


def as_the_device():
    return patch("continual.runtime.devices.choose_device", lambda name: pretend_device.device())


def whole_run(folder, overrides):
    """Return a run's failures, and how many operations and graphs the device had."""
    from support import records, run

    with as_the_device():
        run(folder, base=overrides)
    failures = [failure for record in records(folder) for failure in record["failures"]]
    return failures, machine.operations, len(machine.graphs)


def toy_scores(method, model):
    played = ToyFederation(method, *toy(model, device=pretend_device.NAME)).run(1)
    return played.scores().detach().cpu().numpy()


def refuses_what_a_gpu_refuses():
    x = torch.ones(3, device=pretend_device.device())
    with pytest.raises(RuntimeError, match="two devices"):
        x + torch.ones(3)
    with pytest.raises(RuntimeError, match="two devices"):
        torch.ones(3)[x.long()]
    with pytest.raises(RuntimeError, match="other device"):
        torch.rand(3, device=x.device, generator=torch.Generator().manual_seed(1))
    with pytest.raises((RuntimeError, TypeError), match=r"[nN]umpy"):
        x.numpy()
    for step in (lambda: x.sum().item(), x.cpu, x.nonzero, lambda: torch.ones(3).to(x.device)):
        with pytest.raises(graphs.CaptureFailed, match="not permitted during a capture"):
            graphs.Graph(step)
    machine.streams = 1
    live, freed = (graphs.Graph(x.neg_) for _ in range(2))
    live.replay()
    freed.free()
    with pytest.raises(RuntimeError, match="workspace was freed"):
        live.replay()


def thesis_step():
    """Count each operation in the captured step. The batch's size changes none of the counts."""
    from benchmarks.step import thesis_client

    with as_the_device():
        method, setup, job = thesis_client("cpu", 1, ["precision=bfloat16", "workers=1"])
    method = replace(method, batch_size=2)
    work = method.client_work(setup, job)
    assert {"c1_weight", "c2_weight"} <= work.plan.step_inputs.keys()
    with patch.object(graphs, "WARM_UP_STEPS", 0):
        loops.GraphedLoop(method.recipe(setup), work.plan)
    [operations] = machine.graphs
    return Counter(operation.overloadpacket.__name__ for operation, *_ in operations)


def federation(method=METHOD, model="mlp", clients=2, **changes):
    setup, tasks = toy(model, "class", pretend_device.NAME)
    return ToyFederation(method, replace(setup, workers=clients, **changes), tasks, clients)


def next_jobs(played):
    return [played.job(client, 1) for client in played.states]


def assert_trained_as_without_graphs(played, job, trained):
    work = played.method.client_work(played.setup, job)
    for name, array in loops.run_eagerly(played.method.recipe(played.setup), work).items():
        np.testing.assert_array_equal(trained.update.arrays[name], array)


def graphs_train_as_eager_steps_do(bfloat16):
    played = federation(model="lenet", bfloat16=bfloat16).play(1).play(2)
    jobs = [played.job(client, 2) for client in played.states]
    for _ in range(2):
        made = len(machine.graphs)
        for job, trained in zip(jobs, METHOD.train_together(played.setup, jobs), strict=True):
            assert_trained_as_without_graphs(played, job, trained)
    assert len(machine.graphs) == made > 0


def only_the_captured_step_is_autotuned():
    federation(model="lenet").play(1).play(2)
    # The generator's batch, and the critic's with up to four more blocks.
    assert {4, 20} <= machine.autotuned <= {4, 8, 12, 16, 20}
    assert machine.untuned - machine.autotuned
    assert not torch.backends.cudnn.benchmark


def an_outgrown_graph_leaves_the_others_their_workspace():
    machine.streams = 1
    played = federation()
    first, second = next_jobs(played)
    larger = replace(first, x=first.x.repeat(9, 1), y=first.y.repeat(9))
    for jobs in ([first, second], [larger, second], [larger, second]):
        results = METHOD.train_together(played.setup, jobs)
        gc.collect()
    assert len(machine.graphs) == 3
    assert_trained_as_without_graphs(played, second, results[1])


def another_run_frees_all_graphs_before_it_makes_its_own():
    machine.streams = 1
    played = federation().play(1)
    held = list(loops._CUDA_LOOPS._all_loops)  # as a traceback would
    played = federation(seed=1).play(1)
    del held
    gc.collect()
    played.play(1)


class ReadsItsInput(nn.Module):
    def forward(self, x):
        return x if x.isfinite().all() else x.nan_to_num()


@dataclass(frozen=True)
class Uncapturable(Mlp):
    draws_globally = False

    def backbone(self, spec):
        network, features = super().backbone(spec)
        return nn.Sequential(ReadsItsInput(), network), features


def a_failed_capture_is_an_error_in_tests():
    played = federation(architecture=Uncapturable(8, 1))
    with pytest.raises(fallbacks.FallbackError, match="without a CUDA graph"):
        METHOD.train_together(played.setup, next_jobs(played))


def a_failed_capture_is_noted_in_each_round_and_restores_the_stream():
    del os.environ[fallbacks.STRICT]
    played = federation(architecture=Uncapturable(8, 1))
    for _ in range(2):
        jobs = next_jobs(played)
        results = METHOD.train_together(played.setup, jobs)
        [note] = fallbacks.drain()
        assert "without a CUDA graph" in note and "_local_scalar_dense" in note
        assert machine.stream == 0 and not torch.backends.cudnn.benchmark
        assert_trained_as_without_graphs(played, jobs[1], results[1])
    assert len(machine.graphs) == 2  # one try for each client, and none in the second round


def a_failing_client_is_noted_and_costs_the_others_no_graph():
    played = federation().play(1)
    jobs = next_jobs(played)
    METHOD.train_together(played.setup, jobs)
    made, jobs[0] = len(machine.graphs), replace(jobs[0], x=jobs[0].x[:, :3])
    with pytest.raises(fallbacks.FallbackError, match="one at a time"):
        METHOD.train_together(played.setup, jobs)
    del os.environ[fallbacks.STRICT]
    failed, trained = METHOD.train_together(played.setup, jobs)
    [note] = fallbacks.drain()
    assert isinstance(failed, RuntimeError) and str(failed).splitlines()[0] in note
    assert_trained_as_without_graphs(played, jobs[1], trained)
    METHOD.train_together(replace(played.setup, workers=1), next_jobs(played))
    assert len(machine.graphs) == made


def a_client_that_diverges_is_no_fallback():
    played = federation()
    first, second = next_jobs(played)
    diverged, trained = METHOD.train_together(
        played.setup, [replace(first, x=first.x * torch.nan), second]
    )
    assert isinstance(diverged, Diverged)
    assert_trained_as_without_graphs(played, second, trained)


def no_more_clients_than_workers_train_at_once():
    played = federation(clients=3)
    results = METHOD.train_together(replace(played.setup, workers=2), next_jobs(played))
    assert len(machine.graphs) == 2
    assert_trained_as_without_graphs(played, next_jobs(played)[2], results[2])
