"""A real site holds each run to its own policy, and tells the server nothing but a code."""

import json
import sys

import pytest
from clinics import RIDGE, contents, save_site, visits
from network import RealSites, editing_task, run_on, schema_of, site, write_policy
from support import status

from client_app import wire
from client_app.site.log import read_entries
from client_app.site.policy_file import read_policy_file
from faircfl import UserError, read_log

SITES = [*RIDGE, "data=sites", "data.label=ill", "scenario.clients=1", "scenario.tasks=1"]
MARKER = "Zq7marker"


def logged(folder, event):
    return [entry.text for entry in read_entries(folder) if entry.event == event]


@pytest.fixture
def north(tmp_path):
    table = visits("north", 1).assign(patient=[f"p{n // 2}" for n in range(150)], ward="A")
    save_site(tmp_path, "north", 1, table)
    roles = ["data.label=ill", "data.person=patient", "data.ignore=[ward]"]
    schema = schema_of([tmp_path / "north"], tmp_path / "schema.yaml", *roles)

    def run_there(*lines, change=lambda task: None, node=None, **rules):
        config = site("north", tmp_path / "north", tmp_path / "home", **rules) | (node or {})
        grid = RealSites({2: config}, editing_task(change))
        return run_on(grid, tmp_path / "run", schema, *lines, base=SITES)

    return run_there


def schema_in(task):
    return task["tables"]["layout"]["schema"]


@pytest.mark.parametrize(
    ("change", "told", "detail"),
    [
        (lambda t: schema_in(t).update(person=None), "not approved", "approved one in person"),
        (lambda t: schema_in(t)["columns"]["age"].update(range=[1, 2]), "approved", "column age"),
        (lambda t: t["tables"].update(layout=None), "more than its policy", "without their schema"),
        (lambda t: t["data"].update(label="patient"), "more than its policy", "data.label"),
        (lambda t: t["data"].update(group="patient"), "more than its policy", "scores by patient"),
        (lambda t: t["data"].update(columns=["a"]), "more than its policy", "data.columns"),
        (lambda t: t["data"].update(encoding="cp1252"), "more than its policy", "under [files]"),
        (lambda t: t["data"].update(size=512), "more than its policy", "data.size=512"),
        (lambda t: t["data"].update(encoder="org/model"), "does not list", "to `encoders`"),
        (
            lambda t: t.update(model={"_target_": "faircfl.Pretrained", "checkpoint": "org/model"}),
            "does not list",
            "model.checkpoint is 'org/model'",
        ),
        (lambda t: t["data"].update(_target_="faircfl.Digits"), "cannot use", None),
        (
            lambda t: t["tables"]["layout"]["rooms"].append({"column": "ward", "flag": True}),
            "more than its policy",
            "would learn from ward",
        ),
        (
            lambda t: t["tables"].update(
                layout=None, hashed={"kinds": {"ward": "CATEGORY"}, "width": 8, "shuffled_tasks": 0}
            ),
            "more than its policy",
            "would learn from ward",
        ),
    ],
)
def test_a_request_to_loosen_the_policy_is_refused(north, tmp_path, change, told, detail):
    with pytest.raises(UserError, match=f"north cannot join: .*{told}"):
        north(change=change)
    assert detail is None or detail in logged(tmp_path / "home", "refused")[0]
    assert all(
        text.startswith(("the code", "an empty")) for text in logged(tmp_path / "home", "sent")
    )


@pytest.mark.parametrize("group", ["data", "model", "method"])
def test_a_class_that_the_policy_does_not_list_is_never_imported(
    north, tmp_path, monkeypatch, group
):
    (tmp_path / "unlisted.py").write_text("class Part: ...\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserError, match="does not list the run's plug-in"):
        north(change=lambda task: task[group].update(_target_="unlisted.Part"))
    assert "unlisted" not in sys.modules
    assert "'unlisted.Part', which was not imported" in logged(tmp_path / "home", "refused")[0]


def test_a_lower_count_does_not_apply_and_the_log_says_so(north, tmp_path):
    folder = north("min_count=2", min_count=40)
    assert "keeps to its own 40" in logged(tmp_path / "home", "refused")[0]
    assert any("north (under 40)" in note["text"] for note in status(folder)["notes"])


def test_a_site_says_how_its_own_files_are_written(north, tmp_path):
    file = tmp_path / "north/month-1.csv"
    file.write_bytes(file.read_text().replace(",A", ",Süd").encode("cp1252"))
    assert status(north(files={"encoding": "cp1252"}))["state"] == "finished"


@pytest.mark.parametrize(
    ("settings", "detail"),
    [
        ({"node": {"min-count": 5}}, "Set min_count in"),
        ({"mincount": 5}, "Did you mean min_count?"),
        ({"min_count": "five"}, "min_count: Input should be a valid integer"),
        ({"min_count": 0}, "min_count: Input should be greater"),
        ({"files": {"encodng": "cp1252"}}, "Did you mean encoding?"),
    ],
)
def test_a_slip_in_the_rules_is_not_taken_for_no_rule(north, tmp_path, settings, detail):
    with pytest.raises(UserError, match="its policy file or its folder cannot be used"):
        north(**settings)
    assert detail in logged(tmp_path / "home", "failed")[0]


def test_a_policy_under_another_name_is_not_passed_over(tmp_path):
    write_policy(tmp_path, min_count=9)
    assert read_policy_file(tmp_path).min_count == 9
    (tmp_path / "policy.toml").rename(tmp_path / "Policy.toml.txt")
    with pytest.raises(UserError, match="is not read"):
        read_policy_file(tmp_path)


def test_a_site_that_cannot_write_its_log_sends_no_data(north, tmp_path):
    (tmp_path / "home/log.jsonl").mkdir(parents=True)
    with pytest.raises(UserError, match="its folder cannot be used"):
        north()


def test_a_real_run_without_a_schema_is_refused_with_the_command(north, tmp_path):
    with pytest.raises(UserError, match="faircfl schema FOLDER"):
        run_on(RealSites({}), tmp_path / "other", "data.schema=null", base=SITES)
    assert not (tmp_path / "other/run.json").exists()


def test_no_text_from_a_sites_files_reaches_the_server(tmp_path):
    sound = visits("x", 2)
    faulty = {
        "cell": sound.assign(age=[MARKER, *sound["age"][1:]]),
        "label": sound.assign(ill=[MARKER, *sound["ill"][1:]]),
        "header": sound.rename(columns={"age": MARKER}),
        "group": sound.assign(sex=[MARKER] * 30 + [*sound["sex"][30:]]),
        "extra": sound.assign(**{MARKER: MARKER}),
    }
    for name in faulty:
        save_site(tmp_path / "sites", name, 1)
    roles = ["data.label=ill", "data.group=sex"]
    schema = schema_of([tmp_path / "sites"], tmp_path / "schema.yaml", *roles)
    for name, table in faulty.items():
        save_site(tmp_path / "sites", name, 2, table)
    replies = []

    def watch(message, deliver):
        replies.append(repr((reply := deliver(message)).content.config_records))
        return reply

    nodes = {n: site(s, tmp_path / "sites" / s, tmp_path / s) for n, s in enumerate(faulty, 2)}
    lines = [schema, "scenario.clients=5", "scenario.clients_per_round=5", "scenario.tasks=2"]
    folder = run_on(RealSites(nodes, watch), tmp_path / "run", *lines, base=SITES)
    problems = {name: each["problem"] for name, each in status(folder)["sites"].items()}
    assert [name for name in faulty if problems[name]] == ["cell", "label", "header"]
    assert MARKER not in "".join(replies)
    assert [path for path, data in contents(folder).items() if MARKER.encode() in data] == []
    for name in ("cell", "label", "header"):
        assert MARKER in logged(tmp_path / name, "failed")[0]
    assert set(read_log(folder / "evaluations.csv")["group"].dropna()) <= {"", "f", "m"}


def test_the_log_has_every_reply_with_its_size(tmp_path):
    save_site(tmp_path, "north", 1)
    sizes = []

    def watch(message, deliver):
        content = (reply := deliver(message)).content
        arrays = [each for record in content.array_records.values() for each in record.values()]
        sizes.append(len(wire.header_of(content).encode()) + sum(len(a.data) for a in arrays))
        return reply

    grid = RealSites({2: site("north", tmp_path / "north", tmp_path / "home")}, watch)
    folder = run_on(grid, tmp_path / "run", base=SITES)
    entries = list(read_entries(tmp_path / "home"))
    assert [entry.bytes for entry in entries] == sizes
    assert [entry.request for entry in entries] == [
        *("hello", "roll_call", "train", "calibrate", "evaluate", "model")
    ]
    assert {entry.run for entry in entries} == {json.loads((folder / "run.json").read_text())["id"]}
