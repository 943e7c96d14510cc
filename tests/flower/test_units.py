"""The files in deploy/, and the commands of docs/deployment.md, moved into a temporary folder."""

import os
import re
import shlex
import shutil
import ssl
import subprocess
import sys
from pathlib import Path
from string import Template

import pytest
from flower_routes import REFUSED, call
from flower_support import PATIENCE, ROOT, deal_sites, needs_nginx, rounds, wait_until
from network import schema_of
from support import blocks, status

import faircfl
from client_app.site import policy_file
from faircfl.federation.processes import Service, family, free_ports, stop_processes
from faircfl.federation.proxy import CONFIGURATION, LISTEN, find_nginx

UNITS = sorted((ROOT / "deploy").glob("*.service"))
PROGRAMS = {"/opt/faircfl/.venv/bin": str(Path(sys.executable).parent)}


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


def replaced(text, changes):
    return re.sub("|".join(map(re.escape, changes)), lambda found: changes[found[0]], text)


def findings(folder, changes):
    """systemd only warns of a setting that it cannot read, so its exit status is not enough."""
    changes = PROGRAMS | {"/usr/sbin/nginx": find_nginx() or sys.executable} | changes
    for unit in UNITS:
        (folder / unit.name).write_text(replaced(unit.read_text(), changes))
    command = ["systemd-analyze", "verify", *(str(folder / unit.name) for unit in UNITS)]
    done = subprocess.run(command, capture_output=True, text=True)
    ours = [line for line in done.stderr.splitlines() if "faircfl-" in line]
    return [done.stderr] if done.returncode else ours


@needs("systemd-analyze")
def test_systemd_accepts_the_service_files(tmp_path):
    assert len(UNITS) == 3
    assert findings(tmp_path, {}) == []


@needs("systemd-analyze")
@pytest.mark.parametrize(
    ("right", "wrong"),
    [("ProtectHome", "ProtectHom"), ("=strict", "=strictly"), ("/usr/sbin/nginx", "/no/nginx")],
)
def test_a_slip_in_them_would_be_found(right, wrong, tmp_path):
    assert wrong.lstrip("=") in "\n".join(findings(tmp_path, {right: wrong}))


def settings_of(unit, key):
    text = (ROOT / f"deploy/faircfl-{unit}.service").read_text().replace("\\\n", " ")
    return re.findall(rf"(?m)^{key}=(.*)", text)


def test_the_proxy_has_its_own_user_and_starts_after_the_folder_that_it_hides_is_made():
    assert settings_of("proxy", "User") != settings_of("superlink", "User")
    [made] = settings_of("superlink", "StateDirectory")
    assert settings_of("proxy", "InaccessiblePaths") == [f"-/var/lib/{made}"]
    assert "faircfl-superlink.service" in settings_of("proxy", "After")[0].split()


@pytest.mark.parametrize("unit", ["site", "superlink"])
def test_root_sets_up_a_gpu_and_a_machine_without_one_still_starts(unit):
    lines = settings_of(unit, "ExecStartPre")
    assert "nvidia-modprobe" in lines[0] and all(line.startswith("-+") for line in lines)


def test_a_site_cannot_write_the_files_that_hold_its_rules():
    folder = re.search("state-dir='(.*?)'", settings_of("site", "ExecStart")[0])[1]
    rules = [f"-{folder}/{name}" for name in (policy_file.FILE, policy_file.SCHEMA_FILE)]
    assert settings_of("site", "ReadOnlyPaths")[0].split() == rules


class Machine:
    """The server and one site, with their folders under `root` and their ports on loopback."""

    def __init__(self, root):
        self.root, self.services = root, []
        proxy, link, node = free_ports(3)
        self.proxy_address, self.link_address = f"localhost:{proxy}", f"127.0.0.1:{link}"
        self.etc, self.home = root / "etc/faircfl", root / "var/lib/faircfl"
        folders = ("/etc/faircfl", "/var/lib/faircfl", "/run/faircfl", "/srv/faircfl")
        self._changes = PROGRAMS | {folder: f"{root}{folder}" for folder in folders}
        self._changes |= {
            "/usr/sbin/nginx": find_nginx(),
            "/tmp/site.key.pub": f"{self.etc}/site.key.pub",
            "/tmp/schema.yaml": f"{self.home}/schema.yaml",
            " -o faircfl": "",
            "chown faircfl ": "test -f ",
            "chown faircfl-proxy ": "test -f ",
            "server.example.org": "localhost",
            LISTEN: f"listen 127.0.0.1:{proxy} ",
            "8443": str(proxy),
            "9093": str(link),
            "9094": str(node),
            "scenario.clients=3": "scenario.clients=1",
            "scenario.rounds=2": "scenario.rounds=1",
        }
        path = os.pathsep.join([*PROGRAMS.values(), os.environ["PATH"]])
        self._environment = {k: v for k, v in os.environ.items() if k != "FLWR_HOME"}
        self._environment |= {"PATH": path, "HOME": str(self.home)}
        for folder in (self.etc, self.home, root / "run/faircfl-proxy"):
            folder.mkdir(parents=True)
        for file in (CONFIGURATION, ROOT / "deploy/site.env"):
            (self.etc / file.name).write_text(replaced(file.read_text(), self._changes))

    def follow(self, words):
        """The one block of the server's or the site's page that has these words."""
        pages = (ROOT / "docs/deployment.md", ROOT / "docs/site.md")
        [block] = [text for page in pages for text in blocks(page, "sh") if words in text]
        return self.run(["bash", "-ec", replaced(block, self._changes)])

    def run(self, command):
        kept = {"capture_output": True, "text": True, "timeout": PATIENCE}
        done = subprocess.run(command, cwd=ROOT, env=self._environment, **kept)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def settings(self, unit, key):
        return [replaced(line, self._changes) for line in settings_of(unit, key)]

    def start(self, unit, ready):
        lines = self.settings(unit, "Environment")
        for file in self.settings(unit, "EnvironmentFile"):
            lines += re.findall(r"(?m)^\w+=.*", Path(file).read_text())
        variables = dict(line.split("=", 1) for line in lines)
        [line] = self.settings(unit, "ExecStart")
        command = [Template(word).substitute(variables) for word in shlex.split(line)]
        [folder] = map(Path, self.settings(unit, "WorkingDirectory") or [self.root])
        folder.mkdir(exist_ok=True)
        self.services.append(Service(unit, command, self._environment | variables, folder))
        self.services[-1].wait_for(ready)

    def listening(self):
        processes = [each for service in self.services for each in family(service.process)]
        sockets = [each for process in processes for each in process.net_connections()]
        return {each.laddr.ip for each in sockets if each.status == "LISTEN"}

    def certificate(self):
        host, port = self.proxy_address.split(":")
        return ssl.get_server_certificate((host, int(port)))


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    yield machine
    for service in reversed(machine.services):
        stop_processes([service.process])


@pytest.mark.slow
@needs_nginx
@needs("openssl")
@needs("ssh-keygen")
def test_the_documented_deployment_trains_behind_a_closed_door_after_a_renewal(machine, tmp_path):
    [site] = deal_sites(tmp_path / "sites", clients=1, tasks=1)
    shutil.copytree(tmp_path / "sites" / site, tmp_path / "srv/faircfl-data")
    schema_of([tmp_path / "sites"], machine.home / "schema.yaml")
    for step in ("-out ca.crt", "-out server.crt", "config.toml", "ssh-keygen", "/tmp/schema"):
        machine.follow(step)
    assert "ready to join" in machine.follow("site check")
    machine.start("superlink", "Uvicorn running")
    machine.start("proxy", "start worker process ")
    machine.follow("supernode register")
    machine.start("site", "SuperNode ID")
    assert machine.listening() == {"127.0.0.1"}

    old = machine.certificate()
    machine.follow("-out server.crt")
    for line in machine.settings("proxy", "ExecReload"):
        machine.run(shlex.split(line))
    new = (machine.etc / "server.crt").read_text()
    assert new != old
    wait_until(lambda: machine.certificate() == new, "the new certificate")
    machine.follow("-checkend")

    control = [("POST", "/v1/control/list-runs")]
    assert call(machine.proxy_address, machine.etc / "ca.crt", control) == [REFUSED]
    assert call(machine.link_address, machine.etc / "superlink.crt", control)[0][0] == 200

    said = machine.follow("faircfl status")
    assert status(machine.home / "run")["state"] == "finished", said
    assert [(r["trained"], r["failures"]) for r in rounds(machine.home / "run")] == [
        (["site-a"], [])
    ]
    assert faircfl.load_model(tmp_path / "var/lib/faircfl-site/state").classes
