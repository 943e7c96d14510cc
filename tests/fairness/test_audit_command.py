import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from faircfl.cli import main
from fairness import LOG_HEADER, Row, format_rows

ROOT = Path(__file__).resolve().parents[2]
PICKS = {"[red]a": {1, 2, 3, 7}, "b": {2, 5, 6, 8}, "c": {1, 4, 8}, "d": {3, 4, 5, 6, 7}}


@pytest.fixture
def log(tmp_path):
    rows = [
        Row(number, name, task, number in picks, str(label), (3 * at * number + label) % 9 + at, 20)
        for number, task in enumerate([1] * 4 + [2] * 4, start=1)
        for at, (name, picks) in enumerate(PICKS.items())
        for label in range(task)
    ]
    path = tmp_path / "log.csv"
    path.write_text(LOG_HEADER + format_rows(rows))
    return path


def python_example(page):
    return re.search(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S)[1]


def scores(capsys, *words):
    assert main(["audit", *map(str, words), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    return result["rounds"], result["temporal_fairness"]


def test_table_shows_fairness_with_its_companions(log, capsys):
    assert main(["audit", str(log)]) == 0
    text = capsys.readouterr().out
    for part in (
        "DAF",
        "similarity of 0.8",
        "Worst client",
        "Longest wait",
        "'[red]a'",
        "fewer than 30",
    ):
        assert part in text


def test_the_table_has_one_count_in_a_cell_and_names_who_is_left_behind(tmp_path, capsys):
    names = ["[red]a", *"bcdefghijkl"]
    rows = [
        Row(number, name, 1, True, "x", 10 if (number, at) == (3, 0) else 80 + number + at, 100)
        for number in (1, 2, 3)
        for at, name in enumerate(names)
    ]
    path = tmp_path / "log.csv"
    path.write_text(LOG_HEADER + format_rows(rows))
    assert main(["audit", str(path)]) == 0
    text = capsys.readouterr().out
    assert re.search(r"\n +1 +82\.4 +10\.0 +0 +2 of 2 +– +1 *\n +all +2 of 2 +– +1 *\n", text)
    assert re.search(r"Left behind \(clients\) +1 ", text)
    assert "Left behind by DAF: '[red]a' (round 3)." in text
    assert not re.search("S>=|TA|ρ", text)


@pytest.mark.parametrize(
    "flag",
    ["--pair-threshold=0.02", "--round-threshold=0.1", "--min-similarity=0.8", "--trend-window=1"],
)
def test_each_flag_changes_the_scores(log, capsys, flag):
    assert scores(capsys, log, flag) != scores(capsys, log)


def test_encoding_flag(log, capsys):
    expected = scores(capsys, log)
    log.write_bytes(log.read_text().replace(",b,", ",bé,").encode("cp1252"))
    assert main(["audit", str(log)]) == 2
    assert scores(capsys, log, "--encoding=cp1252") == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.csv"], "absent.csv"),
        (["."], "not a run folder"),
        (["header.csv"], "no rows to score"),
        (["log.csv", "--round-threshold=80"], "round_threshold must be"),
    ],
)
def test_bad_input_gets_one_line(log, capsys, monkeypatch, words, message):
    monkeypatch.chdir(log.parent)
    Path("header.csv").write_text(LOG_HEADER)
    assert main(["audit", *words]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_starts_without_heavy_libraries_and_prints_in_any_encoding(log):
    code = (
        "import sys; from faircfl.cli import main; assert main(['audit', sys.argv[1]]) == 0; "
        "print({'torch', 'flwr', 'scipy', 'matplotlib'} & set(sys.modules))"
    )
    command, narrow = [sys.executable, "-c", code, log], os.environ | {"PYTHONIOENCODING": "ascii"}
    output = subprocess.check_output(command, cwd=ROOT, env=narrow, encoding="ascii")
    assert output.splitlines()[-1] == "set()"


def test_the_tracker_example_runs():
    names = {}
    exec(python_example("fairness.md"), names)
    assert names["score"].round == 2
