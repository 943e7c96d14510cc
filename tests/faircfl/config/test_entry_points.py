"""`import faircfl` and `faircfl --version`."""

import ast
import subprocess
import sys
import tomllib
from importlib import import_module, metadata

import pytest

import faircfl
from faircfl.cli import main
from faircfl.core.places import PACKAGES, ROOT


def test_type_checkers_see_the_names_that_a_program_gets():
    stub = ast.parse((ROOT / "faircfl" / "__init__.pyi").read_text())
    declared = {}
    for statement in stub.body:
        for alias in statement.names:
            declared[alias.asname] = getattr(import_module(statement.module), alias.name)
    assert declared == {name: getattr(faircfl, name) for name in faircfl.__all__}


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [("faircfl", ["torch", "flwr", *PACKAGES]), ("faircfl.ray.worker", PACKAGES)],
)
def test_importing_loads_no_more_than_it_may(module, unwanted):
    program = f"import sys, {module}; print([name for name in {unwanted} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True) == "[]\n"


@pytest.mark.parametrize("installed", [True, False])
def test_the_version_is_the_projects(installed, monkeypatch, capsys):
    def not_installed(name):
        raise metadata.PackageNotFoundError(name)

    if not installed:  # as in Flower's bundle
        monkeypatch.setattr(metadata, "version", not_installed)
    with pytest.raises(SystemExit) as ended:
        main(["--version"])
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert (ended.value.code, capsys.readouterr().out) == (0, f"faircfl {version}\n")
