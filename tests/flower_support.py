"""What the tests that start Flower's and Ray's processes have in common."""

import json
import sys
import time
from pathlib import Path

import pytest
from network import schema_of
from support import config_of, status

from continual.data.export import write_sites
from faircfl.config import plugins
from faircfl.federation.local import AS_SIMULATED
from faircfl.federation.proxy import find_nginx
from server_app.store.stored_run import StoredRun

ROOT = Path(__file__).resolve().parent.parent
FAIRCFL = [sys.executable, "-m", "faircfl"]
BRIEF = ["device=cpu", "method.local_steps=2", "method.server_steps=2"]
SIMULATED = [*BRIEF, "scenario.tasks=3", "scenario.rounds_per_task=2", "scenario.away=0.2"]
# Every message starts a process, so a busy machine answers late.
ON_SITES = [*BRIEF, "data=sites", "scenario.rounds_per_task=1", "faults.query_timeout=300"]
PATIENCE = 900
needs_nginx = pytest.mark.skipif(not find_nginx(), reason="needs nginx")


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return found


def rounds(run):
    """The records of a run's committed rounds."""
    size = status(run).get("rounds_bytes")
    lines = (run / "rounds.jsonl").read_bytes()[:size].splitlines() if size else []
    return [json.loads(line) for line in lines]


def evaluations(run):
    return (run / "evaluations.csv").read_bytes()


def run_config(overrides=(), resume=""):
    settings = {"overrides": " ".join(overrides), "resume": str(resume)}
    return "--run-config=" + " ".join(f'{key}="{text}"' for key, text in settings.items() if text)


def deal_sites(folder, clients, tasks=2):
    """Digits, with the same two new classes in each site's task. Returns the sites' names."""
    shape = [f"scenario.clients={clients}", f"scenario.tasks={tasks}", "scenario.order=shared"]
    config = config_of(shape)
    streams = plugins.build("data", config.data).streams(config.scenario, config.seed)
    write_sites(streams, folder)
    return sorted(streams.clients)


def approve_exact_runs(federation, sites):
    """Lets each site send what it would in a simulation. Returns the run's settings for that."""
    schema = sites.with_name("schema.yaml")
    if not schema.exists():
        schema_of([sites], schema)
    for site in sites.iterdir():
        federation.approve(site.name, schema, AS_SIMULATED)
    return [f"data.schema={schema}", "privacy.exact=true"]


def assert_same_as_local(federation, sites, folder):
    """Two rounds, the second on a new task, so that it replays from the state that nodes kept."""
    import faircfl

    overrides = [*ON_SITES, "scenario.clients=3", "scenario.clients_per_round=2"]
    overrides += ["scenario.rounds=2", *approve_exact_runs(federation, sites)]
    real, local = folder / "real", folder / "local"
    said = federation.flwr("run", str(ROOT), "--stream", run_config([*overrides, f"output={real}"]))
    assert status(real)["state"] == "finished", said
    assert [(len(r["trained"]), r["task"], r["failures"]) for r in rounds(real)] == [
        (2, 1, []),
        (2, 2, []),
    ]
    assert not (real / "clients").exists(), "the sites' state must stay at the sites"
    faircfl.run([*overrides, f"data.path={sites}", f"output={local}"], quiet=True)
    assert evaluations(real) == evaluations(local)
    assert (real / "validation.csv").read_bytes() == (local / "validation.csv").read_bytes()
    sizes = [
        StoredRun.open(run).partition().groupby(["client", "task"])["train"]
        for run in (real, local)
    ]
    assert sizes[0].sum().equals(sizes[1].sum())
    assert_same_weights(real, local)


def assert_same_weights(run, other):
    """A few steps move few predictions, but any difference in training shows here."""
    from continual.runtime.storage import load_state

    found, expected = (load_state(each / "model.safetensors").arrays for each in (run, other))
    assert found.keys() == expected.keys()
    assert [name for name in found if found[name].tobytes() != expected[name].tobytes()] == []
