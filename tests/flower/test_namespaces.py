"""The server and each site in a network namespace of its own, with no route to anywhere else."""

import shutil
import subprocess
import uuid
from contextlib import ExitStack

import pytest
from flower_routes import assert_only_the_fleet_api_is_open, call
from flower_support import assert_same_as_local, deal_sites, needs_nginx

from faircfl.federation.local import LocalFederation

SERVER_ADDRESS = "10.77.0.1"


def ip(words):
    subprocess.run(["ip", *words.split()], check=True, capture_output=True)


@pytest.fixture
def namespaces():
    """The server's, which holds a bridge, and three that are plugged into it."""
    server, *others = names = [f"faircfl-{uuid.uuid4().hex[:8]}" for _ in range(4)]
    if not shutil.which("ip"):
        pytest.skip("needs iproute2")
    with ExitStack() as made:
        for name in names:
            try:
                ip(f"netns add {name}")
            except subprocess.CalledProcessError as error:
                pytest.skip(f"cannot make a network namespace: {error.stderr.decode().strip()}")
            made.callback(ip, f"netns delete {name}")
            ip(f"-n {name} link set lo up")
        ip(f"-n {server} link add hub up type bridge")
        ip(f"-n {server} address add {SERVER_ADDRESS}/24 dev hub")
        for number, name in enumerate(others, 2):
            ip(f"-n {server} link add site{number} type veth peer name uplink netns {name}")
            ip(f"-n {server} link set site{number} master hub up")
            ip(f"-n {name} address add 10.77.0.{number}/24 dev uplink")
            ip(f"-n {name} link set uplink up")
        yield names


@pytest.mark.slow
@needs_nginx
def test_sites_on_other_hosts_train_as_the_local_engine_does_and_control_nothing(
    namespaces, tmp_path
):
    sites = tmp_path / "sites"
    names = deal_sites(sites, clients=3)
    hosts = dict(zip([None, *names], namespaces, strict=True))

    def on(site):
        return ["ip", "netns", "exec", hosts[site]]

    federation = LocalFederation(tmp_path, sites, SERVER_ADDRESS, command_prefix=on)
    try:
        federation.start(names)
        assert_same_as_local(federation, sites, tmp_path)
        for number in (2, 3, 4):
            assert f"10.77.0.{number}:" in federation.server.output

        assert_only_the_fleet_api_is_open(federation, site=on(names[0]), server=on(None))
        assert "client: 10.77.0.2" in federation.proxy.output
        around_the_proxy = federation.link_address.replace("127.0.0.1", SERVER_ADDRESS)
        calls = [("POST", "/v1/control/list-runs")]
        [(status, why)] = call(around_the_proxy, federation.authority, calls, on(names[0]))
        assert (status, why) == (None, "ConnectionRefusedError")
        listening = subprocess.check_output([*on(None), "ss", "-Hltn"], text=True)
        assert {line.split()[3] for line in listening.splitlines()} == {
            federation.site_address,
            federation.link_address,
        }
    finally:
        federation.stop()
