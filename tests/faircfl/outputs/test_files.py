"""What `predict`, `schema`, a report and a tuning may replace, and how."""

import os
import sys

import pytest
from clinics import COLUMNS, RIDGE, contents, save, save_site, visits
from disk_faults import attempts, each_fault, needs_fork
from modes import mode_of
from support import run

import faircfl
from faircfl.cli import main
from faircfl.outputs import replacing


@pytest.fixture
def predict(trained, tmp_path):
    new = save(visits("a", 9), tmp_path / "new.csv")
    return lambda output: main(["predict", str(trained), str(new), "--output", str(output)])


@pytest.mark.parametrize("link", [None, os.symlink, os.link], ids=["direct", "soft", "hard"])
def test_predictions_replace_nothing_else(link, predict, trained, original, tmp_path, monkeypatch):
    monkeypatch.setattr("faircfl.inference.predictions.predict", None)  # so it must not be reached
    (tmp_path / "mine.csv").write_text("day,prediction\n1,rain\n")
    (tmp_path / "checked.csv").write_text("dose,prediction,p_no,p_yes,outcome\n1,no,1,0,yes\n")
    kept = [original.with_suffix(".csv"), trained / "evaluations.csv", trained / "run.json"]
    kept += [tmp_path / name for name in ("new.csv", "mine.csv", "checked.csv")]
    for number, file in enumerate(kept):
        before, output = file.read_bytes(), tmp_path / f"link-{number}.csv" if link else file
        if link:
            link(file, output)
        assert predict(output) == 2
        assert output.read_bytes() == file.read_bytes() == before


def test_earlier_predictions_are_kept_if_they_are_the_input_or_the_training_data(
    predict, tmp_path, capsys
):
    answers = tmp_path / "answers.csv"
    assert predict(answers) == 0
    table = ["data=table", f"data.path={answers}", "data.label=ill", "scenario.clients=2"]
    second = run(tmp_path / "second", *table, base=RIDGE).folder
    for folder, file, cause in [("run", answers, "input"), (second, "new.csv", "training data")]:
        words = [tmp_path / folder, tmp_path / file, "--output", answers]
        assert main(["predict", *map(str, words)]) == 2
        assert cause in capsys.readouterr().err


def test_no_output_takes_a_place_that_a_run_will_use(predict, trained, tmp_path, capsys):
    assert predict(trained / "runs.csv") == predict(trained / "report-tables/x.csv") == 2
    assert predict(trained / "answers.csv") == 0
    files = [save_site(tmp_path / "sites", site, 1) for site in "ab"]
    sites = ["data=sites", f"data.path={tmp_path / 'sites'}", "data.label=ill"]
    folder = run(tmp_path / "on-sites", *sites, base=RIDGE).folder
    next_month = files[0].with_name("month-2.csv")
    assert main(["predict", str(folder), str(files[1]), "--output", str(next_month)]) == 2
    assert "inside the run's training data" in capsys.readouterr().err


def test_a_link_is_followed_and_a_mode_is_kept(predict, tmp_path):
    file, link = tmp_path / "kept/answers.csv", tmp_path / "latest.csv"
    link.symlink_to(file)
    assert predict(link) == 0
    whole = file.read_bytes()
    assert mode_of(file) == 0o600
    for mode, earlier in [(0o600, b""), (0o640, whole[:200])]:
        file.write_bytes(earlier)
        file.chmod(mode)
        assert predict(link) == 0
        assert (link.is_symlink(), mode_of(file)) == (True, mode)
        assert contents(file.parent) == {file: whole}


@needs_fork
@each_fault
@pytest.mark.parametrize("unnamed", [True, False], ids=["as on Linux", "as elsewhere"])
def test_a_file_is_the_old_or_the_new_after_any_fault(fault, unnamed, tmp_path, monkeypatch):
    if not unnamed:
        monkeypatch.setattr(replacing, "_write_unnamed", lambda path, data: False)
    file, found = tmp_path / "a [1].csv", set()
    replacing.write_file(file, b"old")
    for _ in attempts(lambda: replacing.write_file(file, b"new"), fault):
        found.add(file.read_bytes())
        for draft in set(tmp_path.iterdir()) - {file}:
            assert fault == "kill" and draft.name.startswith(file.name) and mode_of(draft) == 0o600
            if unnamed and sys.platform == "linux":
                assert draft.read_bytes() == b"new"
        replacing.write_file(file, b"old")
        assert list(tmp_path.iterdir()) == [file]
    assert found == {b"old", b"new"}


def test_a_schema_is_appended_to_through_a_link_but_never_in_a_run(trained, tmp_path):
    def append(schema):
        table = save(visits("a", 9).assign(sex="x"), tmp_path / "new.csv")
        return main(["schema", str(table), f"data.schema={schema}", "--output", str(schema)])

    own, copy, link = trained / "schema.yaml", tmp_path / "copy.yaml", tmp_path / "link.yaml"
    before = own.read_bytes()
    copy.write_bytes(before)
    link.symlink_to(copy)
    assert (append(own), append(link)) == (2, 0)
    assert link.is_symlink() and own.read_bytes() == before != copy.read_bytes()


@pytest.mark.parametrize("name", ["runs.csv", "report.html"])
def test_a_report_replaces_no_file_of_the_users(name, trained, tmp_path):
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(faircfl.UserError, match="no earlier report"):
        faircfl.write_report([tmp_path])
    with pytest.raises(faircfl.UserError, match="no earlier report"):
        faircfl.sweep([*RIDGE, f"output={tmp_path}"])
    assert contents(tmp_path) == before


def test_a_report_does_not_clear_a_folder_that_a_link_leads_to(trained, tmp_path):
    mine = save(visits("a", 1), tmp_path / "tables/mine.csv")
    (trained / "report-tables").symlink_to(mine.parent)
    assert main(["audit", str(trained), "--report"]) == 2
    assert mine.exists()


def test_a_tuning_replaces_no_table_of_the_users(original, tmp_path):
    (tmp_path / "tuning.csv").write_text("string,hertz\n")
    data = [*COLUMNS, f"data.path={original.with_suffix('.csv')}"]
    with pytest.raises(faircfl.UserError, match="no earlier tuning"):
        faircfl.tune([*RIDGE, *data, "method.penalty=1,2", f"output={tmp_path}"])
