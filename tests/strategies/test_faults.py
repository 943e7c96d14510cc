"""Real runs in which one client's replies are spoiled on their way to the server."""

import io
import itertools
from contextlib import nullcontext

import numpy as np
import pytest
from client_app.host import Host
from flwr.app import Array, Error, Message
from support import outcome, records, run, status, tamper

from client_app import protocol as messages
from client_app.app import app_of
from client_app.hosted import hosting_of
from continual.data.types import Spec
from continual.methods.fedcil import FedCIL
from faircfl.config.compose import compose
from faircfl.core.errors import UserError
from faircfl.running import engines
from fairness import read_log
from server_app.flower_internals import LocalGrid
from strategies.federation_state import FederationState
from strategies.roster import Roster

VICTIM = "client-1"
RECORD = messages.own_record(VICTIM)
BIAS = "critic.head.bias"


def failures(folder):
    return [failure for record in records(folder) for failure in record["failures"]]


def replace_bias(value):
    def change(header, content):
        content[RECORD][BIAS] = value(content[RECORD][BIAS].numpy())

    return change


def pickled(_):
    buffer = io.BytesIO()
    np.save(buffer, np.array([{}], dtype=object), allow_pickle=True)
    return Array("object", (1,), "numpy.ndarray", buffer.getvalue())


SPOILED = {
    "NaN": replace_bias(lambda bias: Array(bias * np.nan)),
    "absurdly large": replace_bias(lambda bias: Array(bias + np.float32(1e30))),
    "not float32[11]": replace_bias(lambda bias: Array(bias[:-1])),
    "does not hold numbers": replace_bias(lambda bias: Array(bias.astype(str))),
    "max_reply_mb": replace_bias(lambda bias: Array(np.zeros(10**6, np.float32))),
    "cannot be read": replace_bias(pickled),
    "missing array": lambda header, content: content[RECORD].pop(BIAS),
    "unexpected": lambda header, content: header["answers"][VICTIM]["values"].update(older=[99]),
    "malformed": lambda header, content: header["answers"].update({VICTIM: 7}),
    "did not answer": lambda header, content: header["answers"].pop(VICTIM),
}
EVERYONE = ("strategy=everyone", "faults.max_reply_mb=1")


@pytest.fixture(scope="module")
def with_a_client_that_raises(tmp_path_factory):
    train = FedCIL.train

    def failing(method, setup, job):
        if job.client == VICTIM:
            raise RuntimeError("out of order")
        return train(method, setup, job)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FedCIL, "train", failing)
        return {
            n: run(tmp_path_factory.mktemp("raises"), *EVERYONE, f"scenario.rounds={n}").folder
            for n in (4, 12)
        }


def test_a_failing_client_is_recorded_unselected_and_sits_out_longer_each_time(
    with_a_client_that_raises,
):
    folder = with_a_client_that_raises[12]
    tried = [r["round"] for r in records(folder) if VICTIM in [p["client"] for p in r["picks"]]]
    assert tried == [1, 3, 6, 11]
    [cause] = {failure["cause"] for failure in failures(folder)}
    assert cause.startswith("RuntimeError: out of order (test_faults.py, line ")
    rows = read_log(folder / "evaluations.csv").query("client == @VICTIM")
    assert rows["round"].nunique() == 12
    assert not rows["selected"].any()


@pytest.mark.parametrize("cause", SPOILED)
def test_a_bad_update_leaves_no_more_trace_than_none(
    cause, tmp_path, monkeypatch, with_a_client_that_raises
):
    def change(request, header, content):
        if VICTIM in header["answers"]:
            SPOILED[cause](header, content)

    tamper(monkeypatch, messages.TRAIN, change)
    run(tmp_path, *EVERYONE)
    assert [(f["client"], cause in f["cause"]) for f in failures(tmp_path)] == [(VICTIM, True)] * 2
    assert outcome(tmp_path) == outcome(with_a_client_that_raises[4])


def test_the_rest_is_capped(tmp_path, monkeypatch):
    tamper(monkeypatch, messages.TRAIN, lambda r, header, c: header["errors"].update({VICTIM: "x"}))
    run(tmp_path, "strategy=everyone", "scenario.rounds=8", "faults.max_backoff=1")
    assert [r["round"] for r in records(tmp_path) if r["failures"]] == [1, 3, 5, 7]


@pytest.mark.parametrize("counts", [[5, 4], [-1, 4], [1.5, 4], [1, 10**12], [None, 4]], ids=str)
def test_impossible_counts_never_reach_the_log(counts, tmp_path, monkeypatch):
    def change(request, header, content):
        if request.round == 2:
            header["answers"][VICTIM]["counts"]["7"] = counts

    tamper(monkeypatch, messages.EVALUATE, change)
    run(tmp_path)
    log = read_log(tmp_path / "evaluations.csv")
    assert sorted(set(log.query("client == @VICTIM")["round"])) == [1, 3, 4]
    assert [(f["client"], f["stage"]) for f in failures(tmp_path)] == [(VICTIM, "evaluate")]


@pytest.mark.parametrize(
    ("cause", "spoil"),
    [
        ("impossible counts", lambda answer: answer["steering"]["counts"].update(x=[5, 4])),
        ("no samples", lambda answer: answer.update(steering=None)),
        ("own labels", lambda answer: answer["own"].update(dict.fromkeys(answer["own"], 999))),
        ("score bins", lambda answer: answer.update(bins=[{1: 1}, {}])),
    ],
)
def test_the_rest_of_an_evaluation_is_screened_too(cause, spoil, tmp_path, monkeypatch):
    def change(request, header, content):
        if request.round == 2:
            spoil(header["answers"][VICTIM])

    tamper(monkeypatch, messages.EVALUATE, change)
    run(tmp_path, "scenario.rounds=2")
    assert [(f["client"], cause in f["cause"]) for f in failures(tmp_path)] == [(VICTIM, True)]
    assert set(read_log(tmp_path / "evaluations.csv").query("client == @VICTIM")["round"]) == {1}


def test_an_answer_in_another_clients_name_is_rejected(tmp_path, monkeypatch):
    def change(request, header, content):
        if request.round == 1 and request.attempt == 1:
            other = next(f"client-{n}" for n in range(5) if f"client-{n}" not in request.clients)
            header["answers"][other] = next(iter(header["answers"].values()))

    tamper(monkeypatch, messages.TRAIN, change)
    run(tmp_path)
    first = records(tmp_path)[0]
    assert ["another client's name" in f["cause"] for f in first["failures"]] == [True] * 3
    assert first["attempts"] == 2
    assert not set(first["trained"]) & {f["client"] for f in first["failures"]}


def test_a_dead_node_stops_the_run_with_a_message_and_can_be_resumed(tmp_path, monkeypatch):
    def die(request, header, content):
        if request.round == 1:
            return None
        return lambda message: Message(Error(3, "node unavailable"), reply_to=message)

    tamper(monkeypatch, messages.TRAIN, die)
    with pytest.raises(UserError, match=r"(?s)after 2 rounds.*node unavailable.*faircfl resume"):
        run(tmp_path, "faults.max_skipped=2", "faults.retries=1")
    assert [(r["attempts"], r["skipped"]) for r in records(tmp_path)[1:]] == [(2, True)] * 2
    assert status(tmp_path)["state"] == "failed"


def test_a_node_that_never_replies_times_out(tmp_path, monkeypatch):
    pull = LocalGrid.pull_messages

    def lossy(grid, ids):
        replies = pull(grid, ids)
        return [
            r for r in replies if (r.metadata.message_type, r.metadata.group_id) != ("train", "2")
        ]

    monkeypatch.setattr(LocalGrid, "pull_messages", lossy)
    run(tmp_path, "faults.timeout=0.05", "faults.retries=0")
    assert [r["skipped"] for r in records(tmp_path)] == [False, True, False, False]
    assert {f["cause"] for f in failures(tmp_path)} == {"no reply in time"}


def test_too_few_replies_change_nothing(tmp_path, monkeypatch):
    def change(request, header, content):
        if request.round == 2:
            header["errors"][min(request.clients)] = "busy"

    tamper(monkeypatch, messages.TRAIN, change)
    run(tmp_path, "faults.min_replies=3")
    log = read_log(tmp_path / "evaluations.csv")
    assert not log.query("round == 2")["selected"].any()
    assert list(log.query("round == 2")["correct"]) == list(log.query("round == 1")["correct"])


@pytest.mark.parametrize("nodes", [2, 5])
def test_reply_order_and_the_number_of_nodes_do_not_matter(nodes, tmp_path, monkeypatch):
    plain = run(tmp_path / "plain")
    turn = itertools.count()

    class Shuffling(LocalGrid):
        def pull_messages(self, ids):
            replies = list(super().pull_messages(ids))
            order = np.random.default_rng(next(turn)).permutation(len(replies))
            return [replies[index] for index in order]

    def split(config, hosting, writer):
        parts = [{"partition-id": n, "num-partitions": nodes} for n in range(nodes)]
        hosts = [Host(config, hosting_of(part, config, ""), writer) for part in parts]
        return {99 - n: app_of(host) for n, host in enumerate(hosts)}

    monkeypatch.setattr(engines, "Host", lambda *arguments: arguments)
    monkeypatch.setattr(engines.client, "app_of", lambda arguments: split(*arguments))
    monkeypatch.setattr(engines, "LocalGrid", lambda apps: Shuffling(*apps.values()))
    assert outcome(run(tmp_path / "split").folder) == outcome(plain.folder)
    assert next(turn) > 12


def site_hello(name):
    spec = Spec("vector", (1,))
    return messages.Hello(spec=spec, class_count=2, population=1, notes=[], moments={name: []})


@pytest.mark.parametrize("pinned", [True, False])
def test_a_sites_name_stays_with_its_node_across_a_restart_unless_unpinned(pinned):
    config, federation = compose([f"faults.pin_names={pinned}"]), FederationState(run="0" * 32)
    first, restarted = (Roster(config, federation, None, simulated=False) for _ in range(2))
    first._enrol(7, site_hello("north"))
    with pytest.raises(ValueError, match="belongs to node 7"):
        first._enrol(8, site_hello("north"))
    with pytest.raises(ValueError, match="belongs to node 7") if pinned else nullcontext():
        restarted._enrol(8, site_hello("north"))
    assert federation.members["north"].node == (7 if pinned else 8)


def test_a_class_beyond_the_capacity_keeps_only_its_client_out(tmp_path, monkeypatch):
    def change(request, header, content):
        if request.round == 4:
            header["answers"][VICTIM]["labels"] += list("abcdefghijk")

    tamper(monkeypatch, messages.ROLL_CALL, change)
    run(tmp_path)
    last = records(tmp_path)[-1]
    assert (last["absent"], len(last["trained"])) == ([VICTIM], 3)
    assert "scenario.max_classes" in last["failures"][0]["cause"]


def test_a_client_that_cannot_be_evaluated_does_not_take_every_pick(tmp_path, monkeypatch):
    tamper(
        monkeypatch, messages.EVALUATE, lambda r, header, c: header["errors"].update({VICTIM: "x"})
    )
    run(tmp_path, "strategy=debt", "scenario.clients_per_round=1", "scenario.rounds=12")
    turns = [r["round"] for r in records(tmp_path) if r["trained"] == [VICTIM]]
    assert list(np.diff(turns)) == [2, 3, 5]


def test_a_run_in_which_nobody_trained_is_not_finished(tmp_path, monkeypatch):
    tamper(monkeypatch, messages.TRAIN, lambda r, header, c: header.update(refusal="closed"))
    with pytest.raises(UserError, match=r"no round had enough.*closed"):
        run(tmp_path)
    assert status(tmp_path)["state"] == "failed"
