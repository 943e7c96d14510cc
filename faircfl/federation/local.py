"""Starting and stopping the server and the nodes, as docs/deployment.md does by hand."""

import json
import subprocess
from collections.abc import Callable, Iterable, Sequence
from ipaddress import ip_address
from pathlib import Path

from faircfl.core.errors import UserError
from faircfl.federation import credentials, proxy, quick_node
from faircfl.federation.processes import STOP_SECONDS, Service, end, free_port, free_ports
from faircfl.offline import flower_environment

LOOPBACK = "127.0.0.1"
CONNECTION = "federation"  # the SuperLink's name in Flower's config.toml


class LocalFederation:
    """`folder` keeps the keys, the SuperLink's database and the sites' state between starts.

    `host(site)` gives the words that run a command on a site's host, or for None on the server's,
    which the sites reach at `address`. The SuperLink stays on loopback, behind nginx. Without
    nginx the nodes call it directly, `why_no_proxy` says so, and `address` must be loopback too.
    """

    def __init__(
        self,
        folder: Path,
        sites: Path,
        address: str = LOOPBACK,
        host: Callable[[str | None], Sequence[str]] = lambda site: (),
    ) -> None:
        self.server_folder, self._nodes_folder = folder / "server", folder / "nodes"
        self.flower_home = self.server_folder / "flower"
        self._sites, self._address, self._host = sites, address, host
        self.authority = self.server_folder / credentials.AUTHORITY
        self.why_no_proxy = proxy.why_unavailable()
        if self.why_no_proxy and not ip_address(address).is_loopback:
            raise UserError(
                f"sites can reach {address} only through the proxy, and {self.why_no_proxy}"
            )
        site_port, link_port = free_ports(2)
        # Where the nodes connect, and where the SuperLink listens.
        self.site_address = f"{address}:{site_port}"
        self.link_address = self.site_address if self.why_no_proxy else f"{LOOPBACK}:{link_port}"
        self.server: Service | None = None
        self.proxy: Service | None = None
        self.nodes: dict[str, Service] = {}

    def start(self, sites: Sequence[str]) -> None:
        self.start_server()
        for site in sites:
            self.register(site)
            self.start_node(site)
        for site in sites:
            self.nodes[site].wait_for("SuperNode ID")

    def start_server(self) -> None:
        """The SuperLink, and the proxy before it."""
        folder = self.server_folder
        # Running nodes would not trust a new authority.
        if (not self.nodes and credentials.expires_soon(folder)) or not self.authority.exists():
            credentials.write_certificates(folder, {LOOPBACK, self._address})
        self.flower_home.mkdir(exist_ok=True)
        (self.flower_home / "config.toml").write_text(
            f'[superlink]\ndefault = "{CONNECTION}"\n\n[superlink.{CONNECTION}]\n'
            f'address = "{self.link_address}"\n'
            f"root-certificates = {_toml(self.authority)}\n",
            encoding="utf-8",
        )
        link_host, _, link_port = self.link_address.rpartition(":")
        command = [
            *self._host(None),
            "flower-superlink",
            f"--host={link_host}",
            f"--port={link_port}",
            f"--ssl-ca-certfile={self.authority}",
            f"--ssl-certfile={folder / credentials.CERTIFICATE}",
            f"--ssl-keyfile={folder / credentials.SERVER_KEY}",
            f"--database={folder / 'superlink.db'}",
            "--enable-supernode-auth",
        ]
        self.server = Service("the SuperLink", command, self._environment(), folder)
        self.server.wait_for("Uvicorn running")
        if not self.why_no_proxy and not self.proxy:
            self.proxy = proxy.launch(
                folder, self.site_address, self.link_address, self._host(None)
            )
            self.proxy.wait_for(proxy.STARTED)

    def register(self, site: str) -> None:
        receipt = self._nodes_folder / site / "registered.json"
        if not receipt.exists():
            public = self._key(site).with_suffix(".pub")
            answer = self.flwr("supernode", "register", str(public), CONNECTION, "--format=json")
            if not json.loads(answer)["success"]:
                raise UserError(f"cannot register {site}: {answer}")
            receipt.write_text(answer)

    def start_node(self, site: str) -> Service:
        folder = self._nodes_folder / site
        settings = {"name": site, "data-path": self._sites / site, "state-dir": folder / "state"}
        command = [
            *self._host(site),
            *quick_node.command([]),
            f"--superlink={self.site_address}",
            f"--root-certificates={self.authority}",
            f"--auth-supernode-private-key={self._key(site)}",
            f"--port={free_port()}",
            "--node-config=" + " ".join(f"{key}={_toml(v)}" for key, v in settings.items()),
        ]
        environment = flower_environment("flower-supernode", folder / "flower")
        self.nodes[site] = Service(f"the node of {site}", command, environment, folder)
        return self.nodes[site]

    def flwr(self, *arguments: str) -> str:
        command = [*self._host(None), "flwr", *arguments]
        done = subprocess.run(command, env=self._environment(), capture_output=True, text=True)
        if done.returncode:
            raise UserError(f"flwr {arguments[0]} failed: {done.stdout}{done.stderr}".strip())
        return done.stdout

    def stop_nodes(self, sites: Iterable[str], grace: float = STOP_SECONDS) -> None:
        _stop([self.nodes.pop(site) for site in list(sites)], grace)

    def stop_server(self, grace: float = STOP_SECONDS) -> None:
        _stop([service for service in (self.server, self.proxy) if service], grace)
        self.server = self.proxy = None

    def stop(self) -> None:
        """The nodes sign off first, or the SuperLink would refuse them for a minute next time."""
        try:
            self.stop_nodes(self.nodes)
        finally:
            self.stop_server()

    def _key(self, site: str) -> Path:
        private = self._nodes_folder / site / "node.key"
        if not private.with_suffix(".pub").exists():
            credentials.write_node_key(private, private.with_suffix(".pub"))
        return private

    def _environment(self) -> dict[str, str]:
        return flower_environment("flower-superlink", self.flower_home)


def _stop(services: Sequence[Service], grace: float) -> None:
    end([service.process for service in services], grace)
    for service in services:
        service.process.wait()


def _toml(value: object) -> str:
    return json.dumps(str(value), ensure_ascii=False)
