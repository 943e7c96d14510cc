"""This module starts and stops a server and its nodes, as a deployment does by hand."""

import json
import subprocess
from collections.abc import Callable, Iterable, Sequence
from ipaddress import ip_address
from pathlib import Path

from client_app.site import policy_file
from client_app.site.policy_file import PolicyFile
from continual.runtime.storage import write_atomically
from faircfl.core.errors import UserError
from faircfl.core.private import make_private_folder
from faircfl.federation import credentials, proxy, quick_node, superlink
from faircfl.federation.processes import (
    STOP_SECONDS,
    Service,
    free_port,
    free_ports,
    stop_processes,
)
from faircfl.offline import flower_environment

LOOPBACK = "127.0.0.1"
CONNECTION = "federation"  # the SuperLink's name in Flower's config.toml
SERVER_FOLDER, NODES_FOLDER, FLOWER_FOLDER = "server", "nodes", "flower"
# Under this policy, a site sends what it would as a simulated client.
AS_SIMULATED = PolicyFile(exact=True, min_count=1, split_key="seed")


def require_room_for_federation(folder: Path) -> None:
    """Refuse a folder in which a federation's keys and logs would go among the user's own files."""
    if (folder / SERVER_FOLDER / FLOWER_FOLDER).is_dir():  # a federation makes this first
        return
    for own in (folder / SERVER_FOLDER, folder / NODES_FOLDER):
        if any(own.glob("*")):
            raise UserError(f"{own} exists, and is not a federation's. Name another folder")


class LocalFederation:
    """A local federation is a SuperLink, its proxy and the sites' SuperNodes, started from here.

    The SuperLink stays on loopback, behind nginx. Without nginx, the nodes call it directly.

    Args:
        folder: keeps the keys, the SuperLink's database and the sites' state between starts.
        sites: holds a folder of data for each site.
        address: the IP address at which the sites reach the server. Without nginx, it must be
            a loopback address.
        command_prefix: returns the words that run a command on a site's host, such as
            `ip netns exec NAME`. For the site None, that is the server's host.

    Attributes:
        site_address: the HOST:PORT that the nodes call.
        link_address: the HOST:PORT at which the SuperLink listens.
        authority: the file of the certificate that the nodes trust.
        flower_home: the FLWR_HOME in which `flwr` finds this federation.
        why_no_proxy: why the nodes call the SuperLink directly, or None if they do not.
        server: the SuperLink, while it runs.
        proxy: nginx, while it runs.
        nodes: by site, the SuperNodes that have been started and not stopped.
    """

    def __init__(
        self,
        folder: Path,
        sites: Path,
        address: str = LOOPBACK,
        command_prefix: Callable[[str | None], Sequence[str]] = lambda site: (),
    ) -> None:
        self.server_folder, self._nodes_folder = folder / SERVER_FOLDER, folder / NODES_FOLDER
        self.flower_home = self.server_folder / FLOWER_FOLDER
        self._sites, self._address, self._command_prefix = sites, address, command_prefix
        self.authority = self.server_folder / credentials.AUTHORITY
        self.why_no_proxy = proxy.why_unavailable()
        if self.why_no_proxy and not ip_address(address).is_loopback:
            raise UserError(
                f"sites can reach {address} only through the proxy, and {self.why_no_proxy}"
            )
        site_port, link_port = free_ports(2)
        self.site_address = f"{address}:{site_port}"
        self.link_address = self.site_address if self.why_no_proxy else f"{LOOPBACK}:{link_port}"
        self.server: Service | None = None
        self.proxy: Service | None = None
        self.nodes: dict[str, Service] = {}

    def start(self, sites: Sequence[str]) -> None:
        """Start the server and these sites' nodes, and wait until all have connected."""
        self.start_server()
        for site in sites:
            self.register(site)
            self.start_node(site)
        for site in sites:
            self.nodes[site].wait_for("SuperNode ID")

    def start_server(self) -> None:
        """Start the SuperLink and the proxy in front of it, with a new certificate if need be."""
        folder = self.server_folder
        for own in (self.flower_home, self.server_folder, self._nodes_folder):
            make_private_folder(own)
        may_renew = not self.nodes  # running nodes would not trust a new authority
        if not self.authority.exists() or (may_renew and credentials.needs_renewal(folder)):
            credentials.write_certificates(folder, {LOOPBACK, self._address})
        self._write_connection()
        link_host, _, link_port = self.link_address.rpartition(":")
        command = [
            *self._command_prefix(None),
            *superlink.command([]),
            f"--host={link_host}",
            f"--port={link_port}",
            f"--ssl-ca-certfile={self.authority}",
            f"--ssl-certfile={folder / credentials.CERTIFICATE}",
            f"--ssl-keyfile={folder / credentials.SERVER_KEY}",
            f"--database={folder / 'superlink.db'}",
            "--enable-supernode-auth",
        ]
        self.server = Service("the SuperLink", command, self._server_environment(), folder)
        self.server.wait_for("Uvicorn running")
        if not self.why_no_proxy and not self.proxy:
            self.proxy = proxy.launch(
                folder, self.site_address, self.link_address, self._command_prefix(None)
            )
            self.proxy.wait_for(proxy.STARTED)

    def register(self, site: str) -> None:
        """Give the SuperLink a site's public key, unless an earlier start has done so."""
        receipt = self._nodes_folder / site / "registered.json"
        if not receipt.exists():
            public = self._private_key(site).with_suffix(".pub")
            answer = self.flwr("supernode", "register", str(public), CONNECTION, "--format=json")
            if not json.loads(answer)["success"]:
                raise UserError(f"cannot register {site}: {answer}")
            write_atomically(receipt, answer.encode())

    def start_node(self, site: str) -> Service:
        """Start a site's SuperNode, without waiting for it to connect."""
        folder = self._nodes_folder / site
        settings = {
            "name": site,
            "data-path": self._sites / site,
            "state-dir": self.site_folder(site),
        }
        node_config = " ".join(f"{key}={_toml(value)}" for key, value in settings.items())
        command = [
            *self._command_prefix(site),
            *quick_node.command([]),
            f"--superlink={self.site_address}",
            f"--root-certificates={self.authority}",
            f"--auth-supernode-private-key={self._private_key(site)}",
            f"--port={free_port()}",
            f"--node-config={node_config}",
        ]
        environment = flower_environment("flower-supernode", folder / FLOWER_FOLDER)
        self.nodes[site] = Service(f"the node of {site}", command, environment, folder)
        return self.nodes[site]

    def site_folder(self, site: str) -> Path:
        """Return a site's own folder, which is its `state-dir`."""
        return self._nodes_folder / site / "state"

    def approve(self, site: str, schema: Path, policy: PolicyFile | None = None) -> None:
        """Approve a schema for a site, and give it a `policy` unless it has a policy file."""
        folder = self.site_folder(site)
        make_private_folder(self.flower_home)  # which marks the folder as a federation's
        write_atomically(folder / policy_file.SCHEMA_FILE, schema.read_bytes())
        if not (folder / policy_file.FILE).exists():
            policy_file.write_policy_file(folder, policy or PolicyFile())

    def flwr(self, *arguments: str) -> str:
        """Run `flwr` on the server's host, and return what it printed."""
        command = [*self._command_prefix(None), "flwr", *arguments]
        done = subprocess.run(
            command, env=self._server_environment(), capture_output=True, text=True
        )
        if done.returncode:
            raise UserError(f"flwr {arguments[0]} failed: {done.stdout}{done.stderr}".strip())
        return done.stdout

    def stop_nodes(self, sites: Iterable[str], grace: float = STOP_SECONDS) -> None:
        """Stop these sites' nodes, and kill any that is left after `grace` seconds."""
        _stop([self.nodes.pop(site) for site in list(sites)], grace)

    def stop_server(self, grace: float = STOP_SECONDS) -> None:
        """Stop the SuperLink and the proxy, and kill what is left after `grace` seconds."""
        _stop([service for service in (self.server, self.proxy) if service], grace)
        self.server = self.proxy = None

    def stop(self) -> None:
        """Stop everything."""
        try:
            # The nodes sign off first, or the SuperLink would refuse them for a minute next time.
            self.stop_nodes(self.nodes)
        finally:
            self.stop_server()

    def _write_connection(self) -> None:
        """Write the config.toml in which `flwr` finds this SuperLink, as its default."""
        (self.flower_home / "config.toml").write_text(
            f'[superlink]\ndefault = "{CONNECTION}"\n\n[superlink.{CONNECTION}]\n'
            f'address = "{self.link_address}"\n'
            f"root-certificates = {_toml(self.authority)}\n",
            encoding="utf-8",
        )

    def _private_key(self, site: str) -> Path:
        """Return the file of a site's private key, which is made on first use."""
        private = self._nodes_folder / site / "node.key"
        if not private.with_suffix(".pub").exists():
            credentials.write_node_key(private, private.with_suffix(".pub"))
        return private

    def _server_environment(self) -> dict[str, str]:
        return flower_environment("flower-superlink", self.flower_home)


def _stop(services: Sequence[Service], grace: float) -> None:
    stop_processes([service.process for service in services], grace)
    for service in services:
        service.process.wait()


def _toml(value: object) -> str:
    """Return a value as a quoted TOML string."""
    return json.dumps(str(value), ensure_ascii=False)
