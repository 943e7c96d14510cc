"""`faircfl federation`."""

import os
import stat
import sys

import pytest
from flower_support import FAIRCFL, PATIENCE, needs_nginx
from modes import mode_of
from support import write

from faircfl.cli import main
from faircfl.federation.processes import Service, family, living, stop_processes
from faircfl.federation.proxy import find_nginx

WITHOUT_NGINX = """
import shutil

from faircfl import cli

which = shutil.which
shutil.which = lambda name, **options: None if name == "nginx" else which(name, **options)
raise SystemExit(cli.main())
"""
ONE_SITE = ["scenario.clients=1", "scenario.clients_per_round=1"]


@pytest.mark.slow
def test_it_starts_once_and_leaves_no_process_behind(tmp_path, capsys):
    folder = tmp_path / "a federation"
    command = ["sh", "-c", 'umask 0; exec "$@"', "sh", *FAIRCFL, "federation", str(folder)]
    command += ONE_SITE
    service = Service("the federation", command, os.environ, tmp_path)
    try:
        service.wait_for("Ready")
        started = family(service.process)
        assert main(["federation", str(folder)]) == 2
        assert "already running" in capsys.readouterr().err
        service.process.terminate()
        assert service.process.wait(PATIENCE) == 0
    finally:
        stop_processes([service.process])
    assert len(started) > 3
    assert living(started) == []
    settings = ("data=sites scenario.clients=1", "schema.yaml", "scenario.clients_per_round=1")
    assert all(each in service.output.partition("flwr run")[2] for each in settings)
    assert [stat.S_IMODE(key.stat().st_mode) for key in folder.rglob("*.key")] == [0o600, 0o600]
    assert [mode_of(path) for path in (folder, *folder.glob("*/"))] == [0o700] * 4
    assert mode_of(folder / "server/superlink.db") == 0o600
    assert ("which passes only the Fleet API" in service.output) == bool(find_nginx())


@pytest.mark.slow
def test_without_nginx_it_says_so_and_stays_on_loopback(tmp_path):
    command = [sys.executable, "-c", WITHOUT_NGINX, "federation", str(tmp_path / "f"), *ONE_SITE]
    service = Service("the federation", command, os.environ, tmp_path)
    try:
        service.wait_for("Ready")
        started = family(service.process)
        assert "nginx" not in {process.name() for process in started}
        addresses = {each.laddr.ip for process in started for each in process.net_connections()}
    finally:
        stop_processes([service.process])
    assert addresses == {"127.0.0.1"}
    assert "No proxy: nginx is not installed" in service.output


@pytest.mark.slow
@needs_nginx
def test_it_ends_with_the_cause_when_the_proxy_does(tmp_path):
    command = [*FAIRCFL, "federation", str(tmp_path / "f"), *ONE_SITE]
    service = Service("the federation", command, os.environ, tmp_path)
    try:
        service.wait_for("Ready")
        started = family(service.process)
        stop_processes([child for child in service.process.children() if child.name() == "nginx"])
        assert service.process.wait(PATIENCE) == 2
    finally:
        stop_processes([service.process])
    assert "faircfl: the proxy ended" in service.output
    assert living(started) == []


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--sites", "missing"], "is not a folder"),
        (["--sites", "."], "holds no site folders"),
        (["--sites", ".", "seed=1"], "seed=1 would have no effect"),
        (["data=digit"], "Did you mean digits?"),
    ],
)
def test_bad_input_is_refused_before_anything_is_made(tmp_path, monkeypatch, capsys, words, cause):
    monkeypatch.chdir(tmp_path)
    assert main(["federation", "new", *words]) == 2
    assert cause in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_a_users_own_server_folder_is_not_taken_over(tmp_path, capsys):
    write(tmp_path, {"server/server.key": "mine"})
    assert main(["federation", str(tmp_path), "--sites", str(tmp_path / "missing")]) == 2
    assert "server exists, and is not a federation's" in capsys.readouterr().err
