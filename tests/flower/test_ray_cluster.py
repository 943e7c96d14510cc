"""Sweeps and `engine=ray` on a cluster of two machines, which is started here on loopback."""

import os
import re
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from flower_support import FAIRCFL, PATIENCE
from support import outcome, records, run, status
from watched import ALWAYS_KILLED, FEDAVG, KILLED_ONCE, places, watched

import faircfl
from client_app.ray_home import private_home
from faircfl.cli import main
from faircfl.federation.processes import Service, stop_processes

# Ray only counts GPUs, so these need not exist. Someone else's job holds one of the four cores.
CLUSTER = """
import time

import ray
from ray.cluster_utils import Cluster

machine = {"num_cpus": 2, "num_gpus": 1}
cluster = Cluster(initialize_head=True, head_node_args=machine | {"include_dashboard": False})
cluster.add_node(**machine)
cluster.connect()
ray.get(ray.util.placement_group([{"CPU": 1}]).ready())
print(f"at {cluster.address} it is ready", flush=True)
time.sleep(3600)
"""
ON_RAY = "hydra/launcher=ray"


@pytest.fixture(scope="module")
def address():
    # Not pytest's folder, whose name is too long for Ray's sockets.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        environment = os.environ | private_home(Path(name)) | {"RAY_TMPDIR": name}
        environment |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "CUDA_VISIBLE_DEVICES": "5"}
        cluster = Service("the cluster", [sys.executable, "-c", CLUSTER], environment, Path(name))
        try:
            cluster.wait_for("it is ready")
            yield re.search(r"at (127\.0\.0\.1:\d+) it", cluster.output)[1]
        finally:
            stop_processes([cluster.process], grace=0)


def call(*words):
    command = [*FAIRCFL, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert "Traceback" not in done.stdout + done.stderr, done.stderr
    return done


def assert_on_the_gpus_of_both_machines(notes):
    assert len({place["machine"] for place in places(notes)}) == 2
    assert {place["gpus"] for place in places(notes)} == {"5"}


@pytest.mark.slow
def test_a_sweep_spreads_resumes_a_killed_run_and_reports_without_a_lost_one(address, tmp_path):
    folder, notes = tmp_path / "sweep", tmp_path / "notes"
    launcher = [ON_RAY, f"hydra.launcher.ray.init.address={address}"]
    launcher.append("+hydra.launcher.ray.remote.max_retries=1")
    seeds = f"seed={KILLED_ONCE},{ALWAYS_KILLED}"
    done = call("run", "-m", *watched(notes, company=2), seeds, *launcher, f"output={folder}")
    resumed, lost = sorted(folder.glob("seed=*"))
    assert done.returncode == 1
    assert f"{lost.name} failed: Ray lost its worker" in done.stderr
    assert f"finished {resumed.name}" in done.stdout
    assert (notes / "killed").exists() and status(lost)["round"] <= 1
    assert_on_the_gpus_of_both_machines(notes)
    alone = run(tmp_path / "alone", f"seed={KILLED_ONCE}", base=FEDAVG)
    assert outcome(resumed) == outcome(alone.folder)
    assert (folder / "report.html").exists()
    assert list(faircfl.load_study(folder).runs["seed"]) == [KILLED_ONCE]


@pytest.mark.slow
def test_the_engine_spreads_over_a_busy_cluster_and_outlives_an_actor(address, tmp_path):
    folder, notes = tmp_path / "run", tmp_path / "notes"
    engine = ["engine=ray", "engine.nodes=2", f"engine.address={address}"]
    words = [*watched(notes, company=2), f"seed={KILLED_ONCE}", *engine, f"output={folder}"]
    done = call("run", *words)
    assert (done.returncode, done.stderr) == (0, "")
    assert (notes / "killed").exists()
    assert [record["failures"] for record in records(folder)] == [[]] * 4
    assert_on_the_gpus_of_both_machines(notes)
    alone = run(tmp_path / "alone", f"seed={KILLED_ONCE}", base=FEDAVG)
    assert outcome(folder) == outcome(alone.folder)


REFUSALS = """
import sys
from pathlib import Path
from unittest import mock

from faircfl.ray import cluster as ray_cluster
from faircfl.cli import main

folder, address, *sweep = sys.argv[1:]
with ray_cluster.connected(address):
    for option in ("num_gpus=2", "resources.tpu=1", "num_cpu=1", "num_cpus=many"):
        assert main([*sweep, f"+hydra.launcher.ray.remote.{option}"]) == 2
    # To the other machine, a file that was never written is as one on a disk that it cannot see.
    with mock.patch("tempfile.NamedTemporaryFile") as marker:
        marker().__enter__().name = str(Path(folder, "unseen"))
        assert main(sweep) == 2
"""


@pytest.mark.slow
def test_what_the_cluster_cannot_do_is_refused_before_any_run(address, tmp_path):
    sweep = ["run", "-m", *FEDAVG, ON_RAY, f"output={tmp_path}"]
    command = [sys.executable, "-c", REFUSALS, str(tmp_path), address, *sweep]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    causes = ["has 1 CPU and 2 GPU", "1 tpu", "num_cpu", "num_cpus", f"cannot see {tmp_path}"]
    said = [line for line in done.stderr.splitlines() if line.startswith("faircfl: ")]
    assert [cause in line for cause, line in zip(causes, said, strict=True)] == [True] * 5, said
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["sweep.json"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["hydra.launcher.n_jobs=2"], "not hydra.launcher.n_jobs"),
        (["engine=ray"], "use engine=local"),
        (["hydra.launcher.ray.init.address=a,b"], "takes one value"),
    ],
)
def test_bad_settings_are_refused_before_ray_starts(words, cause, tmp_path, capsys):
    assert main(["run", "-m", *FEDAVG, ON_RAY, *words, f"output={tmp_path}"]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ("127.0.0.1:{}", "no Ray cluster answers at 127.0.0.1:"),
        ("127.0.0.1", "is HOST:PORT or auto"),
        ("127.0.0.1:port", "is HOST:PORT or auto"),
    ],
)
def test_a_wrong_address_is_refused(form, cause, tmp_path, capsys):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        engine = ["engine=ray", "engine.address=" + form.format(deaf.getsockname()[1])]
        assert main(["run", *FEDAVG, *engine, f"output={tmp_path}"]) == 2
    assert cause in capsys.readouterr().err
