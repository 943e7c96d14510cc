"""The messages and the memory that a round does without, and that no result depends on them."""

import gc
import subprocess
import sys
import weakref
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
from clinics import RIDGE, run_on, save_site, table_of, visits, weights
from flwr.app import Context, RecordDict
from strategies.evaluations import StandingEvaluations
from support import merged, outcome, records, run, status, tamper

import faircfl
from client_app import app, protocol as messages
from client_app.joined_arrays import JOINED
from continual.data.readers.table import Table
from continual.runtime import fallbacks, memory
from continual.runtime.storage import Writer
from faircfl.config.compose import compose
from faircfl.core.errors import UserError
from server_app.flower_internals import LocalGrid
from server_app.opening import begin
from server_app.session import session

MANY = table_of("abcdefghijk", [1, 2])
SITES = [*RIDGE, "data=sites", "data.label=ill", "scenario.rounds_per_task=3", "scenario.rounds=6"]
SITES += ["scenario.clients=2", "scenario.clients_per_round=2", "faults.retry_pause=0"]


class Nodes(LocalGrid):
    """The real ClientApp, with a node configuration for each node."""

    def __init__(self, configs):
        super().__init__(dict.fromkeys(range(2, 2 + len(configs))))
        self._configs, self.sent = configs, Counter()

    def _deliver(self, message):
        node = message.metadata.dst_node_id
        self.sent[int(message.metadata.group_id), message.metadata.message_type] += 1
        if "name" in self._configs[node - 2]:
            app._hosts.clear()  # a SuperNode has a new process for each message
        return app.app(message, Context(1, node, self._configs[node - 2], RecordDict(), {}))


def on_nodes(folder, configs, lines, simulated, callbacks=()):
    config, _ = begin(compose(lines := merged(lines, [f"output={folder}"])), lines, simulated)
    with session(config, Writer(), "", True, callbacks) as current:
        current.run(grid := Nodes(configs), simulated)
    return grid.sent


@pytest.fixture
def real(tmp_path):
    """Runs on two real sites, in this process."""
    for site in "ab":
        for month in (1, 2):
            save_site(tmp_path / "sites", site, month)
    configs = [
        {"name": s, "data-path": str(tmp_path / "sites" / s), "state-dir": str(tmp_path / s)}
        for s in "ab"
    ]
    return lambda *lines, **more: on_nodes(
        tmp_path / "real", configs, [*SITES, *lines], False, **more
    )


@dataclass(frozen=True)
class AllAtOnce(faircfl.Ridge):
    """As a subclass for the release could be written."""

    def aggregate(self, setup, server, memory, updates, round_):
        assert len(updates) == 11 and updates[0].client == "a"
        return super().aggregate(setup, server, memory, updates, round_)


def test_ridge_holds_a_wave_of_updates_at_a_time_and_ends_as_if_it_held_all(tmp_path, monkeypatch):
    seen, alive, check = [], [], faircfl.Ridge.check_update

    def watch(method, setup, server, update):
        seen.append(weakref.ref(update.state.arrays["products"]))
        alive.append(sum(each() is not None for each in seen))
        return check(method, setup, server, update)

    monkeypatch.setattr(faircfl.Ridge, "check_update", watch)
    base = [line for line in RIDGE if not line.startswith("method")]
    in_turn = run_on(MANY, tmp_path / "turn", base=base, method=faircfl.Ridge(features=32))
    assert len(alive) == 22 and max(alive) <= 2
    gc.collect()
    at_once = run_on(MANY, tmp_path / "once", base=base, method=AllAtOnce(features=32))
    assert max(alive) == 11 and outcome(in_turn) == outcome(at_once)


def test_a_waves_replies_are_freed_without_waiting_for_the_garbage_collector(tmp_path, monkeypatch):
    seen, alive = [], []

    def watch(request, header, content):
        records = (content[messages.own_record(client)] for client in request.clients)
        seen.extend(weakref.ref(record["products"]) for record in records)
        alive.append(sum(each() is not None for each in seen))

    tamper(monkeypatch, messages.TRAIN, watch)
    gc.disable()
    try:
        run_on(table_of("abcdefghijklmnopqrst", [1]), tmp_path / "run")
    finally:
        gc.enable()
    assert len(seen) == 20 and max(alive) <= 12


def test_too_few_updates_in_turn_leave_the_model_as_it_was(tmp_path, monkeypatch):
    def fail(request, header, content):
        if request.round == 2 and "k" in request.clients:
            header["errors"]["k"] = "busy"

    tamper(monkeypatch, messages.TRAIN, fail)
    lines = ["scenario.clients=11", "scenario.clients_per_round=11", "faults.min_replies=11"]
    folder = run_on(MANY, tmp_path / "run", *lines, "faults.retries=0")
    assert records(folder)[1]["skipped"]
    monkeypatch.undo()
    assert np.array_equal(weights(folder), weights(run_on(MANY[:1650], tmp_path / "first")))


def test_nodes_in_one_process_share_the_data_and_change_no_result(tmp_path, monkeypatch):
    local, loads, load = run_on(MANY, tmp_path / "local"), [], Table.load
    lines = faircfl.resume(local, quiet=True).config
    monkeypatch.setattr(Table, "load", lambda *given: loads.append(1) or load(*given))
    lines = [*RIDGE, "data=table", f"data.path={lines.data['path']}", "data.label=ill"]
    lines += ["data.client=site", "data.task=month"]
    counts = []
    for nodes in (1, 3):
        configs = [{"partition-id": n, "num-partitions": nodes} for n in range(nodes)]
        on_nodes(tmp_path / str(nodes), configs, lines, simulated=True)
        assert outcome(tmp_path / str(nodes)) == outcome(local)
        counts.append(len(loads) - sum(counts))
    assert counts[0] == counts[1]


@pytest.mark.parametrize("lines", [[], ["method.personalise=true"], ["scenario.away=0.3"]], ids=str)
def test_an_evaluation_that_stands_is_not_repeated_and_the_logs_are_the_same(
    lines, tmp_path, monkeypatch
):
    asked, table = [], table_of("abc", [1, 2])
    lines = [
        *lines,
        "scenario.rounds_per_task=5",
        "strategy=random",
        "scenario.clients_per_round=2",
    ]
    tamper(monkeypatch, messages.EVALUATE, lambda request, *_: asked.extend(request.clients))
    saving, few = run_on(table, tmp_path / "saving", *lines), len(asked)
    monkeypatch.setattr(StandingEvaluations, "keep", lambda *_: None)
    plain = run_on(table, tmp_path / "plain", *lines)
    assert few < len(asked) - few
    for name in ("evaluations.csv", "validation.csv", "final.json"):
        assert (saving / name).read_bytes() == (plain / name).read_bytes()


def test_a_real_sites_evaluation_answers_the_next_roll_call(real, tmp_path):
    sent = real()
    calls = {kind: [n for n in range(1, 7) if sent[n, kind]] for _, kind in sent}
    assert calls[messages.EVALUATE] == [1, 3, 4, 6]  # the model changes, or is to be calibrated
    assert calls[messages.ROLL_CALL] == [1, 3, 6]
    local = run(tmp_path / "local", f"data.path={tmp_path / 'sites'}", base=SITES).folder
    assert outcome(tmp_path / "real") == outcome(local)


def test_a_real_sites_arrays_travel_as_one_and_a_damaged_one_is_its_failure(
    real, tmp_path, monkeypatch
):
    deliver, sizes = Nodes._deliver, set()

    def watch(grid, message):
        sizes.update(map(len, message.content.array_records.values()))
        reply = deliver(grid, message)
        sizes.update(map(len, reply.content.array_records.values()))
        if message.metadata.group_id == "6" and "client:b" in reply.content:
            reply.content["client:b"][JOINED].data = b"damaged"
        return reply

    monkeypatch.setattr(Nodes, "_deliver", watch)
    real("method=fedavg", "~method.features", "~method.penalty")
    [failure] = [each for record in records(tmp_path / "real") for each in record["failures"]]
    assert sizes == {1} and failure["client"] == "b" and "cannot be read" in failure["cause"]


def test_an_early_answer_still_refuses_changed_data_and_the_site_is_told(real, tmp_path, caplog):
    def change(record):
        if record.round == 2:
            save_site(tmp_path / "sites", "b", 1, visits("b", 1, sign=-1))

    real("method=fedavg", "~method.features", "~method.penalty", callbacks=[change])
    log = records(tmp_path / "real")
    assert [record["absent"] for record in log] == [[], [], [], ["b"], ["b"], ["b"]]
    assert "month-1 has changed" in status(tmp_path / "real")["sites"]["b"]["problem"]
    assert caplog.text.count("the server says: b was left out (roll call)") == 1


@pytest.mark.parametrize("most_held", [0, memory.MOST_HELD_BYTES])
def test_a_real_server_keeps_each_sites_sums_for_its_withdrawal(
    most_held, real, tmp_path, monkeypatch
):
    monkeypatch.setattr(memory, "MOST_HELD_BYTES", most_held)
    real()
    folder = tmp_path / "real"
    assert "flwr run" in faircfl.withdraw(folder, "b").resume
    model = faircfl.load_model(folder)
    with pytest.raises(UserError, match="probabilities"):
        model.predict_proba(visits("a", 9).drop(columns=["site", "month"]))
    monkeypatch.setattr("strategies.roster.combine", lambda *_: model.agreement.scaling)
    (tmp_path / "sites" / "b").rename(tmp_path / "gone")
    lines = [f"data.path={tmp_path / 'sites'}", "scenario.clients_per_round=1"]
    never = run(tmp_path / "never", *lines, base=SITES).folder
    np.testing.assert_allclose(weights(folder), weights(never), atol=1e-6)


def test_a_fallback_is_in_the_runs_notes(real, tmp_path, monkeypatch):
    def falling(method):
        return lambda *given: fallbacks.record(method.__name__, "no graph") or method(*given)

    monkeypatch.delenv(fallbacks.STRICT)
    for name in ("train", "_solved"):
        monkeypatch.setattr(faircfl.Ridge, name, falling(getattr(faircfl.Ridge, name)))
    real()
    assert [note for note in status(tmp_path / "real")["notes"] if "slower" in note] == [
        "Warning: A slower path ran at a. train: no graph",
        "Warning: A slower path ran at b. train: no graph",
        "Warning: A slower path ran at the server. _solved: no graph",
    ]


def test_a_site_loads_torch_only_to_train_or_evaluate(tmp_path):
    save_site(tmp_path, "a", 1)
    asked = {"a": messages.ClientRequest()}
    request = messages.Request(run="0" * 32, config=compose(SITES), round=1, clients=asked)
    node = {"name": "a", "data-path": str(tmp_path / "a"), "state-dir": str(tmp_path)}
    program = f"""if True:
        import sys
        from client_app import app
        from client_app import protocol as messages
        request = messages.Request.model_validate_json(sys.stdin.read())
        host = app.Host(request.config, app.hosting_of({node}, request.config, request.run), None)
        for handle in (host.hello, host.roll_call):
            print(messages.header_of(handle(request, None)))
        print("torch" in sys.modules)
    """
    command = [sys.executable, "-c", program]
    said = subprocess.check_output(command, input=request.model_dump_json(), text=True)
    assert '"period":"month-1"' in said and said.endswith("False\n")
