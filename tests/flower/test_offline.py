"""Ray's cloud metadata probe, with Ray's start and the probe itself replaced by mocks."""

import os
import subprocess
import sys

import pytest
from flower_support import ROOT

from faircfl.offline import flower_environment, ray_environment

# Flower's own start of a simulation, up to `ray.init`. That then does what Ray's UsageStatsHead
# does in the process that it would start.
SIMULATION = """
import os, sys, threading
from unittest import mock

import ray
from flwr.server.superlink.fleet import vce
from flwr.supercore.run import Run
from ray._common.usage import usage_lib

def init(**_):
    with mock.patch.object(usage_lib, "get_cloud_from_metadata_requests") as probe:
        usage_lib.get_cluster_config_to_report(os.path.expanduser("~/ray_bootstrap_config.yaml"))
    print(f"probes={probe.call_count} statistics={usage_lib.usage_stats_enabled()}", flush=True)
    os._exit(0)

ray.init, sys.argv = init, sys.argv[1:]
vce.start_vce(
    "ray", "{}", ".", False, threading.Event(), Run.create_empty(1), mock.Mock(),
    client_app_attr="client_app.app:app", num_supernodes=1,
)
"""


@pytest.fixture
def plain_user(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("FLWR_HOME", "FAIRCFL_USER_HOME", "XDG_CACHE_HOME", "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    return tmp_path


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("flwr-simulation", "probes=0 statistics=False"),
        ("a-program-that-only-imports-us", "probes=1 statistics=True"),
    ],
)
def test_a_plain_flwr_run_is_guarded_before_ray_starts(plain_user, program, expected):
    said = subprocess.check_output([sys.executable, "-c", SIMULATION, program], cwd=ROOT, text=True)
    assert expected in said
    assert not (plain_user / "ray_bootstrap_config.yaml").exists()


def test_the_ray_engine_has_a_private_home_only_while_it_runs(plain_user):
    before = dict(os.environ)
    with ray_environment():
        assert plain_user.home() != plain_user
        assert (plain_user.home() / "ray_bootstrap_config.yaml").exists()
        assert os.environ["XDG_CACHE_HOME"] == str(plain_user / ".cache")
    assert dict(os.environ) == before


def test_a_site_keeps_its_home_for_the_paths_in_its_node_config(plain_user):
    assert flower_environment("flower-supernode")["HOME"] == str(plain_user)
    assert flower_environment("flwr")["HOME"] != str(plain_user)


def test_the_client_app_loads_without_torch():
    check = (
        "import sys, client_app.app, continual.data.sites.source;"
        "print(sorted({'torch', 'sklearn'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", check], cwd=ROOT, text=True) == "[]\n"
