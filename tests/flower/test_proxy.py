"""The proxy before a real SuperLink, and what happens without one."""

import re
import shutil
import ssl
from datetime import UTC, datetime, timedelta

import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from flower_routes import assert_only_the_fleet_api_is_open, call
from flower_support import needs_nginx

from faircfl.core.errors import UserError
from faircfl.federation import credentials, proxy
from faircfl.federation.local import LocalFederation
from faircfl.federation.processes import family

MIB = 2**20


def write_expired_certificate(folder):
    credentials.write_certificates(folder, ["127.0.0.1"])
    key = serialization.load_pem_private_key((folder / credentials.SERVER_KEY).read_bytes(), None)
    name, yesterday = x509.Name.from_rfc4514_string("CN=old"), datetime.now(UTC) - timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), serial_number=1)
    builder = builder.not_valid_before(yesterday - timedelta(days=365)).not_valid_after(yesterday)
    expired = builder.sign(key, hashes.SHA384()).public_bytes(serialization.Encoding.PEM)
    (folder / credentials.CERTIFICATE).write_bytes(expired)


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    """Its folder has an expired certificate, and a name that nginx's own syntax would misread."""
    folder = tmp_path_factory.mktemp("proxy") / "a $federation; 'quoted'"
    write_expired_certificate(folder / "server")
    federation = LocalFederation(folder, folder / "sites")
    try:
        federation.start_server()
        yield federation
    finally:
        federation.stop()


@pytest.mark.slow
@needs_nginx
class TestThroughTheProxy:
    def test_every_route_but_the_nodes_own_is_refused(self, federation):
        assert_only_the_fleet_api_is_open(federation)

    def test_flwr_works_on_the_superlinks_port_and_not_on_the_sites(self, federation):
        assert '"success": true' in federation.flwr("supernode", "list", "--format=json")
        with (federation.flower_home / "config.toml").open("a") as file:
            file.write(f'[superlink.outside]\naddress = "{federation.site_address}"\n')
            file.write(f'root-certificates = "{federation.authority}"\n')
        with pytest.raises(UserError, match="flwr supernode failed"):
            federation.flwr("supernode", "list", "outside")
        assert re.search("forbidden by rule.*/v1/control/list-nodes", federation.proxy.output)

    def test_a_piece_of_a_model_passes_and_an_oversized_call_does_not(self, federation):
        from flwr.common.constant import FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE as PIECE

        def status(address, size):
            calls = [("POST", "/v1/fleet/push-object")]
            return call(address, federation.authority, calls, size=size)[0][0]

        unreadable = status(federation.link_address, 65 * MIB)
        assert unreadable not in (None, 413)
        assert status(federation.site_address, 2 * PIECE) == unreadable
        assert status(federation.site_address, 65 * MIB) == 413

    def test_nothing_else_listens(self, federation):
        processes = family(federation.server.process) + family(federation.proxy.process)
        assert listening(processes) == {federation.site_address, federation.link_address}
        assert federation.link_address.startswith("127.0.0.1:")

    def test_the_expired_certificate_was_replaced(self, federation):
        host, port = federation.site_address.split(":")
        served = ssl.get_server_certificate((host, int(port)), ca_certs=str(federation.authority))
        assert served == (federation.server_folder / credentials.CERTIFICATE).read_text()
        assert not credentials.needs_renewal(federation.server_folder)


def listening(processes):
    sockets = [each for process in processes for each in process.net_connections()]
    return {"{}:{}".format(*s.laddr) for s in sockets if s.status == psutil.CONN_LISTEN}


def test_without_nginx_no_address_but_loopback_is_taken(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name, **_: None)
    with pytest.raises(UserError, match="only through the proxy, and nginx is not installed"):
        LocalFederation(tmp_path, tmp_path, "10.77.0.1")
    alone = LocalFederation(tmp_path, tmp_path)
    assert alone.site_address == alone.link_address
    assert alone.link_address.startswith("127.0.0.1:")


def test_the_shipped_configuration_has_the_two_addresses_that_are_replaced():
    text = proxy.CONFIGURATION.read_text()
    assert (text.count(proxy.LISTEN), text.count(proxy.SUPERLINK)) == (1, 1)
