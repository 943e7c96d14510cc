"""What a run, its status and its report say of a site that harms the others."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from clinics import RIDGE, run_on, table_of, visits
from support import run

import faircfl
from faircfl.cli import main
from faircfl.config.compose import compose
from faircfl.report.study import load_study
from faircfl.report.tables import client_tables

HONEST = table_of("abc", [1, 2])
# Its labels are the opposite and have no noise, so its personal model is the most accurate.
FLIPPED = pd.concat([visits("odd", month, 600) for month in (1, 2)]).assign(
    ill=lambda table: np.where(table["dose"] < 0, "yes", "no")
)
PERSONAL = "method.personalise=true"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return run_on(pd.concat([HONEST, FLIPPED]), tmp_path_factory.mktemp("harm") / "run", PERSONAL)


def test_status_names_it_and_gives_every_sites_value(folder, capsys):
    assert main(["status", str(folder), "--json"]) == 1
    said = json.loads(capsys.readouterr().out)
    assert [site["weight"] for site in said["sites"].values()] == [1, 1, 1, 0]
    assert said["sites"]["odd"]["value"] < -0.5 < said["sites"]["a"]["value"]
    [warning] = said["warnings"]
    assert (
        warning.startswith("odd harms the other sites") and f"Warning: {warning}" in said["notes"]
    )
    assert main(["status", str(folder)]) == 1
    [line] = (line for line in capsys.readouterr().out.splitlines() if line.startswith("odd "))
    assert line.split()[-2:] == ["flagged", f"{said['sites']['odd']['value']:.2%}"]


def test_the_report_flags_it_and_does_not_call_it_the_best(folder):
    study = load_study(folder)
    [variant] = study.variants
    clients = study.client_table(variant)
    assert clients["accuracy"].idxmax() == "odd"
    honest = clients["accuracy"].drop("odd")
    assert clients.loc["a", "lead"] == pytest.approx(honest["a"] - honest[["b", "c"]].mean())
    first = client_tables(study, variant)[0].rows[0]
    assert first.name == "odd" and first.cells[-1].remark.startswith("flagged")
    assert not any("▲" in cell.text for cell in first.cells)
    page = faircfl.write_report([folder]).read_text()
    assert "Harms the others" in page and "Flagged as harmful, and not shown: odd" in page


def test_the_others_probabilities_are_those_of_a_run_without_it(folder, tmp_path):
    never = run_on(HONEST, tmp_path / "never", PERSONAL, f"data.schema={folder / 'schema.yaml'}")
    new = pd.concat([visits("a", 9), visits("a new site", 9)])
    ours, theirs = (faircfl.load_model(each).predict_proba(new) for each in (folder, never))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_once_it_is_withdrawn_all_is_well(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "run")
    faircfl.withdraw(copy, "odd")
    assert main(["status", str(copy)]) == 0


def test_a_schema_that_names_the_sites_is_enough(folder, tmp_path):
    data = [f"data.path={folder.with_suffix('.csv')}", f"data.schema={folder / 'schema.yaml'}"]
    run(tmp_path, "data=table", *data, base=RIDGE)
    assert main(["status", str(tmp_path)]) == 1


@pytest.mark.parametrize(
    ("data", "expected"),
    [("sites", True), ("table", False), ("table data.task=month", True), ("digits", False)],
)
def test_tasks_are_natural_where_the_users_own_data_names_them(data, expected):
    assert compose(f"data={data}".split()).config.setup_options.natural_tasks is expected
