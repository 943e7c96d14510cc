"""A real site, installed as a wheel is, and a server whose clone has other code."""

import hashlib
import shutil

import pytest
from flower_support import (
    ON_SITES,
    ROOT,
    approve_exact_runs,
    deal_sites,
    rounds,
    run_config,
    wait_until,
)
from support import status, write

from client_app.site.log import read_entries
from faircfl.core.places import PACKAGES
from faircfl.federation import quick_node
from faircfl.federation.local import LocalFederation

CHANGED = "client_app/app.py"
# A site that runs this notes which copy it ran.
ADDED_LINES = """
import sys
if "server" not in sys.argv[0]:
    open({note!r}, "w").write(__file__)
"""


def copy_packages(folder):
    for name in ("faircfl", *PACKAGES, "conf"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    return folder


@pytest.mark.slow
def test_changed_code_runs_only_once_the_site_has_approved_or_installed_it(tmp_path, monkeypatch):
    from flwr.cli.build import build_fab_from_disk

    installed, clone = copy_packages(tmp_path / "installed"), copy_packages(tmp_path / "clone")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, clone)
    note, run = tmp_path / "note", tmp_path / "run"
    with (clone / CHANGED).open("a") as file:
        file.write(ADDED_LINES.format(note=str(note)))
    sha256 = hashlib.sha256(build_fab_from_disk(clone)).hexdigest()
    monkeypatch.setattr(quick_node, "__file__", str(installed / "faircfl/federation/quick_node.py"))

    [site] = deal_sites(tmp_path / "sites", clients=1, tasks=1)
    own = tmp_path / "nodes" / site / "state"
    overrides = [*ON_SITES, "method=ridge", "method.features=16", "scenario.clients=1"]
    overrides = [each for each in overrides if "_steps" not in each]
    overrides += ["scenario.clients_per_round=1", "scenario.tasks=1"]

    def refusals():
        return [entry for entry in read_entries(own) if entry.event == "refused"]

    def start_and_be_refused(output):
        known = len(refusals())
        federation.flwr("run", str(clone), run_config([*overrides, f"output={output}"]))
        wait_until(lambda: len(refusals()) > known, "the refusal")
        wait_until(lambda: sha256 in str(status(output)), "the cause to reach the server")
        assert not note.exists()

    def ran_from(output):
        wait_until(lambda: status(output)["state"] in ("finished", "failed"), "the run's end")
        assert [(r["trained"], r["failures"]) for r in rounds(output)] == [([site], [])]
        return note.read_text()

    federation = LocalFederation(tmp_path, tmp_path / "sites")
    overrides += approve_exact_runs(federation, tmp_path / "sites")
    try:
        federation.start([site])
        policy = own / "policy.toml"
        unapproved = policy.read_text()

        start_and_be_refused(run)
        assert CHANGED in str(status(run)) and site in str(status(run))
        node = federation.nodes[site]
        wait_until(lambda: node.output.count("Sent successfully") > 3, "the server to ask again")
        [refusal] = refusals()
        assert all(words in refusal.text for words in (CHANGED, f"{own}/bundles/{sha256}.zip"))
        assert node.output.count(CHANGED) == 1
        write(own, {"policy.toml": f'bundles = ["{sha256}"]\n{unapproved}'})
        assert ran_from(run) == str(own / "bundles/running" / CHANGED)

        note.unlink()
        policy.write_text(unapproved)
        start_and_be_refused(tmp_path / "second")
        shutil.copy(clone / CHANGED, installed / CHANGED)
        assert ran_from(tmp_path / "second") == str(installed / CHANGED)
        assert not (tmp_path / "nodes" / site / "flower/apps").exists()
    finally:
        federation.stop()
