"""`faircfl flower`, with a stand-in for Flower's programs that notes how it was called."""

import json
import os
import subprocess
import sys

import pytest
from flower_support import ROOT
from modes import mode_of, open_to_all
from support import write

STATUS = 7
STAND_IN = f"""#!{sys.executable}
import json, os, sys
print(json.dumps([sys.argv[1:], os.environ["FLWR_TELEMETRY_ENABLED"]]))
open(os.path.join(os.environ["FLWR_HOME"], "written"), "w").close()
sys.exit({STATUS})
"""
CALLER = """
import os, platform, sys
from faircfl.cli import main

sys.executable = os.environ["STAND_IN_PYTHON"]  # Flower's programs are looked for beside it
{}
sys.exit(main(["flower", *sys.argv[1:]]))
"""
ON_WINDOWS = "platform.system = lambda: 'Windows'; del os.execvpe"
WITHOUT_RAY = "sys.modules['ray'] = None"
CONNECTIONS = """
[superlink]
default = "{}"
[superlink.local]
address = ":local:"
[superlink.sites]
address = "127.0.0.1:9093"
"""


@pytest.fixture
def flower(tmp_path):
    for program in ("flwr", "flower-superlink", "python"):
        (tmp_path / program).write_text(STAND_IN)
        (tmp_path / program).chmod(0o755)
    variables = {"STAND_IN_PYTHON": str(tmp_path / "python"), "FLWR_HOME": str(tmp_path)}

    def call(setup, words):
        command = [sys.executable, "-c", CALLER.format(setup), *words]
        environment = os.environ | variables | {"FLWR_TELEMETRY_ENABLED": "1"}
        return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)

    return call


@pytest.mark.parametrize("setup", ["", ON_WINDOWS], ids=["posix", "windows"])
def test_the_arguments_and_the_exit_status_pass_unchanged(setup, flower):
    arguments = ["run", "my app", "--run-config", 'overrides="seed=1 method=ridge"']
    done = flower(setup, ["flwr", *arguments])
    assert (done.returncode, json.loads(done.stdout)) == (STATUS, [arguments, "0"]), done.stderr


def test_what_flower_writes_or_has_written_is_private(flower, tmp_path):
    earlier = ["local-superlink/state.db", "link.db", "link.db-wal"]
    write(tmp_path, dict.fromkeys([*earlier, "mine.txt"], ""))
    open_to_all(tmp_path)
    done = flower("os.umask(0)", ["flower-superlink", f"--database={tmp_path / 'link.db'}"])
    assert done.returncode == STATUS, done.stderr
    assert {mode_of(tmp_path / name) for name in [*earlier, "written"]} == {0o600}
    assert (mode_of(tmp_path), mode_of(tmp_path / "mine.txt")) == (0o755, 0o644)


@pytest.mark.parametrize(
    ("default", "words", "simulates"),
    [
        (None, "flwr run . --stream", True),
        ("local", "flwr run .", True),
        ("sites", "flwr run . local", True),
        (None, "flower-superlink --simulation", True),
        ("sites", "flwr run .", False),
        ("local", "flwr run . sites --stream", False),
        ("local", "flwr run --help", False),
        ("local", "flwr list", False),
        (None, "flower-superlink", False),
    ],
)
def test_without_ray_only_a_simulation_is_refused(default, words, simulates, flower, tmp_path):
    if default:
        (tmp_path / "config.toml").write_text(CONNECTIONS.format(default))
    done = flower(WITHOUT_RAY, words.split())
    if simulates:
        assert (done.returncode, done.stdout) == (2, "")
        assert done.stderr.startswith("faircfl: Flower's simulation needs Ray")
    else:
        assert (done.returncode, done.stderr) == (STATUS, "")
