"""The published cases, by both ways of scoring."""

import json
from dataclasses import asdict

import pytest

from faircfl.cli import main
from fairness import Thresholds, audit, read_log, replay

CASES = [
    ("identical-clients", "identical-clients", 0.0),
    ("five-clients", "five-clients", 0.0),
    ("five-clients", "five-clients-gated", 0.8),
    ("churn-and-own-clocks", "churn-and-own-clocks", 0.0),
    ("round-zero-and-missed-task", "round-zero-and-missed-task", 0.0),
    ("idle-rounds-and-groups", "idle-rounds-and-groups", 0.0),
]
LEFT_BEHIND_CASES = ["churn", "one-victim", "small-tests-no-victim"]


def leaves(value, path=""):
    if isinstance(value, list):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {path: value}
    return {k: v for key, item in value.items() for k, v in leaves(item, f"{path}/{key}").items()}


@pytest.mark.parametrize(("log_name", "result_name", "min_similarity"), CASES)
def test_case(shared, log_name, result_name, min_similarity, capsys):
    folder = shared / "fairness-cases"
    log, thresholds = (
        read_log(folder / f"{log_name}.csv"),
        Thresholds(min_similarity=min_similarity),
    )
    expected = json.loads((folder / f"{result_name}.json").read_text())
    result = audit(log, thresholds)
    flags = ["--json", f"--min-similarity={min_similarity}"]
    assert main(["audit", str(folder / f"{log_name}.csv"), *flags]) == 0
    printed = json.loads(capsys.readouterr().out)
    found = {key: printed[key] for key in expected}
    assert leaves(found) == pytest.approx(leaves(expected), abs=1e-9)
    assert asdict(replay(log, thresholds).summary()) == asdict(result.summary)


@pytest.mark.parametrize("name", LEFT_BEHIND_CASES)
def test_left_behind_case(shared, name, capsys):
    path = shared / "fairness-cases" / "left-behind" / f"{name}.csv"
    expected = json.loads(path.with_suffix(".json").read_text())
    assert main(["audit", str(path), "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["left_behind"] == expected["left_behind"]
    assert printed["worst_tenth_over_time"] == pytest.approx(expected["worst_tenth_over_time"])


def test_no_case_is_left_out(shared):
    left_behind = shared.glob("fairness-cases/left-behind/*.json")
    assert {path.stem for path in left_behind} == set(LEFT_BEHIND_CASES)
    assert {path.stem for path in shared.glob("fairness-cases/*.json")} == {c[1] for c in CASES}
