"""With real nodes, a service loses a site, and the server keeps none of its bytes or any text."""

import os

import pytest
from clinics import RIDGE, save_site, visits
from flower_support import ROOT, needs_nginx, rounds, run_config, wait_until
from network import schema_of
from remains import chunks_of, holders
from support import status, write

from client_app.site.log import read_entries
from continual.runtime.storage import load_state
from faircfl.cli import main
from faircfl.federation import superlink
from faircfl.federation.local import AS_SIMULATED, LocalFederation

MARKERS = {place: f"Zq7{place}" for place in ("cell", "header", "exception")}
PLUGIN = """
    from dataclasses import dataclass
    from pathlib import Path

    import faircfl

    @dataclass(frozen=True)
    class Blurting(faircfl.Ridge):
        def train(self, setup, job):
            if Path("secret").exists():  # in the node's folder
                raise RuntimeError(Path("secret").read_text())
            return super().train(setup, job)
"""
SETTINGS = [*RIDGE, "method._target_=blurting.Blurting", "data=sites", "privacy.exact=true"]
SETTINGS += ["scenario.clients=2", "scenario.clients_per_round=2", "faults.query_timeout=300"]
SETTINGS += ["faults.retries=0"]
SERVICE = ["service=true", "poll_seconds=2"]


@pytest.fixture
def federation(tmp_path, monkeypatch):
    write(tmp_path, {"plugins/blurting.py": PLUGIN})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "plugins"), prepend=os.pathsep)
    federation = LocalFederation(tmp_path, tmp_path / "sites")
    for site in "ab":
        save_site(tmp_path / "sites", site, 1)
    schema_of([tmp_path / "sites"], tmp_path / "schema.yaml", "data.label=ill")
    for site in "ab":
        policy = AS_SIMULATED.model_copy(update={"classes": ["blurting.Blurting"]})
        federation.approve(site, tmp_path / "schema.yaml", policy)
    try:
        with monkeypatch.context() as patch:
            patch.setattr(superlink, "command", lambda _: ["flower-superlink"])
            federation.start(["a", "b"])
        yield federation
    finally:
        federation.stop()


@needs_nginx
@pytest.mark.slow
def test_a_site_leaves_a_service_and_nothing_of_it_stays(federation, tmp_path, capsys):
    server, sites = federation.server_folder, tmp_path / "sites"
    folder = server / "run"

    def wait_for_model(number):
        def is_there():
            now = status(folder)
            assert now["state"] != "failed", now["error"]
            return now["state"] == "waiting" and now["model"] == number

        wait_until(is_there, f"model {number}")

    def sent_by_b(month):
        [part] = folder.glob(f"memory/part_{month}_b-*/*")
        arrays = load_state(part).arrays.values()
        return [chunk for array in arrays for chunk in chunks_of(array.tobytes())]

    def outside_the_run(chunks):
        return [path for path in holders(server, chunks) if not path.startswith("run/")]

    # A plain SuperLink keeps the reply, which also shows that these are the bytes that were sent.
    lines = [*SETTINGS, *SERVICE, f"data.schema={tmp_path / 'schema.yaml'}", f"output={folder}"]
    federation.flwr("run", str(ROOT), run_config(lines))
    wait_for_model(1)
    chunks = sent_by_b(1)
    assert "superlink.db-wal" in outside_the_run(chunks)
    federation.stop_nodes("ab")
    federation.stop_server(grace=0)
    assert outside_the_run(chunks)

    for site in "ab":
        save_site(sites, site, 2)
    federation.start(["a", "b"])
    federation.flwr("run", str(ROOT), run_config(SERVICE, resume=folder))
    wait_for_model(2)
    chunks += sent_by_b(2)
    assert holders(server, chunks) and not outside_the_run(chunks)

    assert main(["site", "leave", str(federation.site_folder("b")), "--wait", "300"]) == 0
    assert holders(server, chunks) == []
    removed, stays = capsys.readouterr().out.split("What stays:")
    assert "its part in the shared model" in removed and "sums" in removed
    assert "backup" in stays and "SuperLink" not in stays
    wait_for_model(4)
    [model] = federation.site_folder("a").glob("*/models/000004.safetensors")
    assert load_state(model).values["calibrations"]
    assert not any(record["failures"] for record in rounds(folder))
    assert main(["status", str(folder)]) == 0

    sound = visits("a", 3)
    (tmp_path / "nodes/a/secret").write_text(MARKERS["exception"])
    for place, table in [
        ("cell", sound.assign(age=[MARKERS["cell"], *sound["age"][1:]])),
        ("header", sound.rename(columns={"age": MARKERS["header"]})),
        ("exception", sound),
    ]:
        save_site(sites, "a", 3, table)
        wait_until(lambda text=MARKERS[place]: is_logged(federation, "a", text), place)
    wait_until(lambda: "raised an exception" in str(rounds(folder)[-1]["failures"]), "its code")
    markers = [marker.encode() for marker in MARKERS.values()]
    assert holders(server, [b"raised an exception"]) and not holders(server, markers)
    federation.stop()
    assert not holders(server, markers + chunks)


def is_logged(federation, site, text):
    return any(text in entry.text for entry in read_entries(federation.site_folder(site)))
