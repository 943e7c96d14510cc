"""What Flower takes from a checkout: the bundle for the sites, and the upload to Flower Hub."""

import io
import re
import shutil
import subprocess
import tomllib
import zipfile

import pytest
from flower_support import FAIRCFL, ROOT
from support import TINY, write

from faircfl.cli import main

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
# Flower takes no file of these kinds, and no run reads them.
NOT_BUNDLED = ("py.typed", "__init__.pyi", "nginx.conf")
FOLDERS = ["", "data/", "docs/", "tests/", "faircfl/report/templates/"]
FOLDERS += [f"{package}/" for package in PACKAGES]
DATA = [f"{folder}patients.{kind}" for folder in FOLDERS for kind in ("jsonl", "json", "csv")]
DATA += [
    f"{run}/{name}"
    for run in ("runs/first", "trial", "server_app/trial", "conf/experiment/trial")
    for name in ("run.json", "rounds.jsonl", "model.safetensors")
]
NOTES = [f"{folder}notes.{kind}" for folder in FOLDERS for kind in ("md", "yaml", "yml", "toml")]
SCRIPTS = ["look.py", "data/look.py", "conf/look.py", "old/faircfl/cli.py", "old/README.md"]
STRAYS = DATA + NOTES + SCRIPTS


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "checkout"
    for name in [*PACKAGES, "benchmarks", "docs", "tests"]:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "start", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


def bundle(folder):
    from flwr.cli.build import build_fab_from_disk

    return zipfile.ZipFile(io.BytesIO(build_fab_from_disk(folder)))


def upload(folder):
    """The files that `flwr app publish` would send, once they have passed its checks."""
    from flwr.cli.app_cmd.publish import _collect_file_paths, _validate_files

    paths = _collect_file_paths(folder)
    _validate_files(paths)
    return {path.relative_to(folder.resolve()).as_posix() for path in paths}


def test_the_bundle_holds_the_whole_app_and_no_stray_file(checkout):
    files = [path for package in PACKAGES for path in (checkout / package).rglob("*.*")]
    app = {path.relative_to(checkout).as_posix() for path in files if path.name not in NOT_BUNDLED}
    app |= {"pyproject.toml", "README.md", "LICENSE", ".info/CONTENT"}
    write(checkout, dict.fromkeys(STRAYS, "private"))
    assert set(bundle(checkout).namelist()) == app

    (checkout / ".gitignore").unlink()
    assert set(bundle(checkout).namelist()) == app

    project = checkout / "pyproject.toml"
    project.write_text(re.sub(r"(?s)fab-include = \[.*?\]", "", project.read_text()))
    assert {"patients.jsonl", *NOTES, *SCRIPTS} < set(bundle(checkout).namelist())


def test_an_upload_takes_no_stray_data(checkout):
    write(checkout, dict.fromkeys(DATA, "private"))
    assert upload(checkout).isdisjoint(DATA)
    shutil.rmtree(checkout / "tests")
    (checkout / ".gitignore").unlink()
    assert "patients.jsonl" in upload(checkout)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["upload", "bundle of the upload"])
def test_what_flower_keeps_trains_and_writes_the_same_report(checkout, tmp_path, source):
    kept, run = tmp_path / "kept", tmp_path / "run"
    write(kept, dict.fromkeys(sent := upload(checkout), ""))
    for name in sent:
        shutil.copy(checkout / name, kept / name)
    if source != "upload":
        bundle(kept).extractall(kept := tmp_path / "bundled")
    assert not (kept / "start").exists()

    def faircfl(*words):
        return subprocess.run([*FAIRCFL, *words], cwd=kept, capture_output=True, text=True)

    for words in (["run", *TINY, f"output={run}"], ["report", str(run)]):
        done = faircfl(*words)
        assert done.returncode == 0, done.stderr
    page = (run / "report.html").read_text()
    assert main(["report", str(run)]) == 0
    assert page == (run / "report.html").read_text()
    assert '"use strict"' in page and "box-sizing" in page and "```" not in page

    # So it was that copy that wrote the page, and not the installed one.
    (kept / "faircfl/report/templates/report.js.md").unlink()
    assert "report.js.md" in faircfl("report", str(run)).stderr
