"""Which bundles a site admits, and what each side is told of a refusal."""

import hashlib
import io
import tomllib
import warnings
import zipfile

import pytest
from flower_support import ROOT
from support import write

from faircfl.core.places import PACKAGES
from faircfl.federation.node import bundle as bundles
from faircfl.federation.node.bundle import BadBundle, read_bundle
from faircfl.federation.node.gate import KEPT_BUNDLES, Gate, Installed, Refused
from faircfl.federation.node.installed import CLIENT_APP
from strategies.round import MAX_CAUSE

CODE = {"client_app/app.py": "app = 1\n", "continual/methods/base.py": "x = 2\n"}
PROJECT = f"""
[project]
name = "faircfl"
version = "0.1.0"
[tool.flwr.app]
publisher = "faircfl"
components = {{ serverapp = "server_app.app:app", clientapp = "{CLIENT_APP}" }}
"""


def zipped(changes, more=()):
    files = {"pyproject.toml": PROJECT, "README.md": "", ".info/CONTENT": "", **CODE, **changes}
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive, warnings.catch_warnings(action="ignore"):
        for name, text in [*files.items(), *more]:
            if text is not None:
                archive.writestr(name, text)
    return content.getvalue()


@pytest.fixture
def gate(tmp_path):
    """Its installation is like a wheel's: it has no pyproject.toml, and lies among libraries."""
    others = {"numpy/core.py": "", "client_app/.ipynb_checkpoints/app.py": ""}
    write(tmp_path / "installed", CODE | others)
    return Gate(tmp_path / "site", tmp_path / "installed")


def refusal(gate, content):
    with pytest.raises(Refused) as caught:
        gate.admit(read_bundle(content))
    return caught.value


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"README.md": "new", "conf/experiment/mine.yaml": "seed: 1", "LICENSE": "new"},
        {"pyproject.toml": PROJECT.replace("0.1.0", "0.2.0")},
        {"client_app/app.py": "app = 1\r\n"},
    ],
)
def test_a_bundle_with_the_installed_code_has_the_installed_code_run(changes, gate, tmp_path):
    assert isinstance(gate.admit(read_bundle(zipped(changes))), Installed)
    assert not (tmp_path / "site").exists()


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"client_app/app.py": "app = 1\nprint()\n"}, "new: client_app/app.py."),
        ({"sitecustomize.py": ""}, "new: sitecustomize.py."),
        ({"client_app/app.so": ""}, "new: client_app/app.so."),
        ({"continual/methods/base.py": None}, "only the site has: 1."),
        ({"pyproject.toml": PROJECT.replace("client_app.app:app", "os:system")}, "clientapp."),
    ],
)
def test_other_code_is_refused_and_kept_until_its_hash_is_approved(changes, said, gate, tmp_path):
    content = zipped(changes)
    sha256 = hashlib.sha256(content).hexdigest()
    refused = refusal(gate, content)
    assert said in refused.public and sha256 in refused.public
    kept = tmp_path / "site/bundles" / f"{sha256}.zip"
    assert kept.read_bytes() == content
    assert str(kept) in str(refused) and str(tmp_path) not in refused.public

    write(tmp_path / "site", {"policy.toml": f'bundles = ["{sha256}"]'})
    assert gate.admit(read_bundle(content)).content == content
    refusal(gate, zipped({**changes, "README.md": "another hash"}))


def test_the_server_learns_no_text_of_the_sites_files(gate, tmp_path):
    write(tmp_path, {"installed/continual/mrs_smith.py": "", "site/policy.toml": "mr_jones = 1"})
    refused = refusal(gate, zipped({}))
    assert "not valid" in refused.public
    for secret in ("mrs_smith", "mr_jones"):
        assert secret in str(refused) and secret not in refused.public


def test_a_refusal_of_many_files_fits_what_the_server_keeps(gate):
    names = [f"continual/data/tables/hashed/categories_{number}.py" for number in range(30)]
    refused = refusal(gate, zipped(dict.fromkeys(names, "") | {"client_app/app.py": None}))
    assert refused.public.endswith("and 27 more.") and len(refused.public) < MAX_CAUSE - 50
    assert names[-1] in str(refused)


def test_an_upgrade_under_a_running_node_is_noticed(gate, tmp_path):
    before, upgrade = gate.admit(read_bundle(zipped({}))), {"client_app/app.py": "app = 22\n"}
    write(tmp_path / "installed", upgrade)
    refusal(gate, zipped({}))
    assert gate.admit(read_bundle(zipped(upgrade))) != before


def test_only_a_few_refused_bundles_are_kept(gate, tmp_path):
    for number in range(KEPT_BUNDLES + 2):
        refusal(gate, zipped({"new.py": str(number)}))
    assert len(list((tmp_path / "site/bundles").iterdir())) == KEPT_BUNDLES


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("client_app/app.py", "same name"),
        ("client_app/App.py", "same name"),
        *[(name, "plain") for name in ("../a.md", "/a.md", "a/./b.md", "a\\b.md", "a\x1b.md")],
        ("C:a.md", "plain"),
    ],
)
def test_a_bundle_with_a_misleading_name_is_not_read(name, problem):
    with pytest.raises(BadBundle, match=problem):
        read_bundle(zipped({}, more=[(name, "")]))


def test_a_damaged_or_swollen_bundle_is_not_read(monkeypatch):
    for content in (b"", zipped({})[:-30], zipped({"pyproject.toml": "= ="})):
        with pytest.raises(BadBundle, match="not a zip file with"):
            read_bundle(content)
    monkeypatch.setattr(bundles, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(BadBundle, match="too large"):
        read_bundle(zipped({"README.md": " " * 1000}))


def test_nothing_of_an_earlier_bundle_is_left_beside_an_unpacked_one(tmp_path):
    read_bundle(zipped({"earlier.py": ""})).unpack(tmp_path / "app")
    read_bundle(zipped({})).unpack(tmp_path / "app")
    assert {path.name for path in (tmp_path / "app").rglob("*.py")} == {"app.py", "base.py"}


def test_the_gate_knows_the_projects_app_and_packages():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["flwr"]["app"]
    assert project["components"]["clientapp"] == CLIENT_APP
    bundled = {line.split("/")[1] for line in project["fab-include"] if line.endswith(".py")}
    assert bundled == {"faircfl", *PACKAGES}
