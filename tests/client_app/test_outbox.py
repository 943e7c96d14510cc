"""Whatever leaves a node has passed a rule of the outbox."""

import json

import pytest
from clinics import RIDGE, save_site
from network import RealSites, run_on, site
from pydantic import create_model

from client_app import outbox, wire
from client_app.policy import Policy
from client_app.protocol import replies
from client_app.protocol.fields import Model
from client_app.protocol.replies import (
    Counts,
    Evaluation,
    EvaluationReply,
    Hello,
    Margins,
    Presence,
    Refusal,
    Reply,
    SimulatedData,
)
from continual.data.schema.statement import Schema
from faircfl import Spec, UserError

SCHEMA = Schema(labels=("no", "yes"), groups=("sex",), group_names=("f", "m"))
AT_SITE, IN_SIMULATION = Policy(5, True, SCHEMA), Policy(5, is_real_site=False)
SITES = [*RIDGE, "data=sites", "data.label=ill", "scenario.clients=1", "scenario.tasks=1"]


# Any type that is added among the replies counts.
SENT_BY_A_NODE = [
    Spec,
    *(
        kind
        for kind in vars(replies).values()
        if isinstance(kind, type) and issubclass(kind, Model)
        if kind.__module__ == replies.__name__ and "[" not in kind.__name__
    ),
]
NORTH = outbox.Sender("north", lambda *entry: None)


def released(response, policy=AT_SITE):
    content = outbox.release(lambda: (response, policy), NORTH)
    [key] = content.config_records
    return key, json.loads(wire.header_of(content, key))


@pytest.mark.parametrize("kind", SENT_BY_A_NODE, ids=lambda kind: kind.__name__)
def test_every_field_of_a_reply_has_a_rule(kind):
    fields = kind.__dataclass_fields__ if kind is Spec else kind.model_fields
    assert set(outbox.RULES[kind]) == set(fields)


def test_no_rule_is_for_a_type_that_nodes_do_not_send():
    assert set(outbox.RULES) == set(SENT_BY_A_NODE)


def test_a_field_without_a_rule_is_never_sent(caplog):
    chatty = create_model("Chatty", __base__=Presence, first_row=(str, ...))
    answer = chatty(task=1, labels=["yes"], samples=9, first_row="Ann,51,yes")
    key, sent = released(Reply[Presence](answers={"north": answer}))
    assert key == wire.REFUSAL and "Ann" not in json.dumps(sent)
    assert "no rule for Chatty.first_row" in caplog.text


@pytest.mark.parametrize(
    "reply",
    [
        Reply(answers={"a": Presence(task=1, labels=["yes"], samples=4)}),
        EvaluationReply(
            next_roll_call=Reply(answers={"a": Presence(task=1, labels=["yes"], samples=4)})
        ),
        Reply(answers={"a": Counts(counts={"yes": (1, 4)})}),
        Reply(answers={"a": Counts(counts={"yes": (1, 9)}, groups={"yes": {"f": (0, 4)}})}),
        Reply(answers={"a": Evaluation(counts={}, steering=Counts(counts={"yes": (1, 4)}))}),
    ],
)
def test_a_count_of_too_few_samples_stops_the_reply_wherever_it_stands(reply):
    assert released(reply)[0] == wire.REFUSAL
    assert released(reply, Policy(4, True, SCHEMA))[0] == wire.HEADER


@pytest.mark.parametrize(
    "answer",
    [
        Presence(task=1, labels=["yes", "Ann"], samples=9),
        Counts(counts={"Ann@March": (1, 9)}),
        Counts(counts={"yes": (1, 9)}, groups={"yes": {"Ann": (1, 9)}}),
        Evaluation(counts={}, own={"Ann": 1}),
    ],
)
def test_a_name_that_the_schema_lacks_stops_the_reply(answer):
    key, sent = released(Reply(answers={"a": answer}))
    assert key == wire.REFUSAL and "Ann" not in json.dumps(sent)
    assert released(Reply(answers={"a": answer}), IN_SIMULATION)[0] == wire.HEADER


def test_small_bins_are_merged_into_that_of_their_median():
    answers = {
        "a": Evaluation(counts={}, bins=({3: 1, 1: 1, 2: 4, 9: 5}, {7: 4})),
        "b": Margins(margins={"shared": {0: {1: (2, 6), 2: (3, 0)}}}),
    }
    sent = released(Reply(answers=answers))[1]["answers"]
    assert sent["a"]["bins"] == [{"2": 5, "9": 6}, {}]
    assert sent["b"]["margins"] == {"shared": {"0": {"1": [0, 6], "2": [5, 0]}}}


def test_a_sparse_column_and_a_simulations_details_stay_at_a_real_site():
    details = SimulatedData(population=1, notes=[], partition=[], categories={}, first_periods={})
    spec, moments = Spec("vector", (2,), scaled=(0, 1)), [[4, 5], [70, 1.5], [2, 3]]
    hello = Hello(spec=spec, class_count=2, moments={"a": moments}, simulated=details)
    sent = released(hello)[1]
    assert (sent["moments"], sent["simulated"]) == ({"a": [[0, 5], [0, 1.5], [0, 3]]}, None)
    assert released(hello, IN_SIMULATION)[1]["simulated"]["population"] == 1


@pytest.fixture
def north(tmp_path):
    """A real site's grid, and every request and reply that has crossed it."""
    save_site(tmp_path, "north", 1)
    crossed = []

    def watch(message, deliver):
        crossed.append((message, reply := deliver(message)))
        return reply

    return RealSites({2: site("north", tmp_path / "north", tmp_path / "state")}, watch), crossed


def test_an_uncaught_exception_leaves_by_the_outbox_and_not_through_flower(north, tmp_path, caplog):
    grid, crossed = north
    with pytest.raises(UserError, match="north failed: the code that it runs raised an exception"):
        run_on(
            grid,
            tmp_path / "run",
            "method._target_=probes.Crashing",
            "faults.retries=0",
            base=SITES,
        )
    [reply] = [reply for message, reply in crossed if message.metadata.message_type == "train"]
    refusal = Refusal.model_validate_json(wire.header_of(reply.content, wire.REFUSAL))
    assert (refusal.site, refusal.failure.text) == ("north", "")
    assert "x" * 2000 in caplog.text and "Traceback" in caplog.text


def test_a_real_site_is_told_nothing_of_the_servers_own_settings(north, tmp_path):
    grid, crossed = north
    own = [f"data.path={tmp_path}/secret", f"plugin_path=[{tmp_path}/secret]", "strategy=debt"]
    run_on(grid, tmp_path / "run", *own, "faults.timeout=4321", base=SITES)
    told = "".join(wire.header_of(message.content) for message, _ in crossed)
    assert "faircfl.TunedRidge" in told
    assert [word for word in (str(tmp_path), "Debt", "4321.0", "threshold") if word in told] == []
