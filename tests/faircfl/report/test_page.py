import csv
import shutil

import numpy as np
import pandas as pd
import pytest

from faircfl.cli import main
from faircfl.report import load_study, write_report
from faircfl.report.exports import latex_text
from faircfl.report.run_view import MAX_CLIENTS, run_view

CLIENTS = ("</script><script>alert(1)</script>", "<script>", "=1+1", "d")
# As mathtext this would raise; as LaTeX it would read a file.
SELECTOR = r"=1+1 <b>$\input{x}_$"
QUIET_BROWSER = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, make_run):
    folder = tmp_path_factory.mktemp("sweep")
    for seed in range(2):
        for name, selector in (("a", "random"), ("b", SELECTOR)):
            changes = {"strategy.name": selector}
            make_run(
                folder / f"{name}{seed}", seed=seed, changes=changes, clients=CLIENTS, samples=True
            )
    make_run(folder / "cut-short", seed=5, state="interrupted")
    (folder / "report-tables").mkdir()
    (folder / "report-tables" / "stale.tex").touch()
    assert main(["report", str(folder), "--round-threshold=0.5"]) == 0
    return folder


def test_exports_keep_names_as_text(folder):
    tables = folder / "report-tables"
    files = [folder / "runs.csv", *tables.glob("*.csv")]
    cells = {c for file in files for row in csv.reader(file.read_text().splitlines()) for c in row}
    assert "'" + SELECTOR in cells and SELECTOR not in cells
    assert (
        latex_text(SELECTOR) == r"=1+1 \textless{}b\textgreater{}\$\textbackslash{}input\{x\}\_\$"
    )
    assert latex_text(SELECTOR) in (tables / "daf.tex").read_text("utf-8")
    assert not (tables / "stale.tex").exists()
    figures = list((folder / "report-figures").iterdir())
    assert [file.read_bytes()[:4] for file in figures] == [b"%PDF"] * 4


def test_flags_reach_the_exports(folder):
    written = pd.read_csv(folder / "runs.csv")["daf"][0]
    lenient = load_study(folder / "a0", thresholds={"round_threshold": 0.5}).runs["daf"][0]
    assert written == pytest.approx(lenient)
    assert written != pytest.approx(load_study(folder / "a0").runs["daf"][0])


def test_no_table_shows_fairness_alone(folder):
    shown = [set(pd.read_csv(file)["metric"]) for file in (folder / "report-tables").glob("*.csv")]
    with_fairness = [names for names in shown if any(n.startswith(("daf", "dff")) for n in names)]
    assert len(with_fairness) == 10
    for names in with_fairness:
        assert {"average_accuracy", "worst_client_accuracy", "longest_wait"} <= names


def test_a_large_run_shows_its_worst_clients_with_their_true_matrices(tmp_path, make_run):
    folder = make_run(tmp_path / "run", clients=[f"c{index}" for index in range(50)])
    (run,) = load_study(folder).members
    view, score = run_view(run), run.audit.round_score(8)
    assert len(view["clients"]) == MAX_CLIENTS
    assert view["clients"][0] == run.audit.clients["average_accuracy"].idxmin()
    at = [score.clients.index(name) for name in view["clients"]]
    for key, matrix in (("similarity", score.similarity), ("dff", score.dff_matrix)):
        expected = matrix[np.ix_(at, at)][np.triu_indices(MAX_CLIENTS, 1)]
        assert np.array(view["frames"][-1][key]) / 1000 == pytest.approx(expected, abs=1e-3)


def test_a_sweep_with_nothing_finished_still_says_why(tmp_path, make_run):
    make_run(tmp_path / "run", state="failed")
    assert main(["report", str(tmp_path)]) == 0
    assert "out of memory" in (tmp_path / "report.html").read_text("utf-8")


def test_audit_reports_on_a_bare_log_of_one_client(tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("round,client,task,selected,class,correct,total\n1,a,1,1,x,3,4\n")
    assert main(["audit", str(log), "--report"]) == 0
    page = (tmp_path / "log-report" / "report.html").read_text("utf-8")
    assert "ends at 75.0% accuracy" in page and "scenario kind not recorded" in page
    assert page.count('<section id="one-run">') == 1


def test_in_a_real_browser(folder):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    api = pytest.importorskip("playwright.sync_api")
    address, problems, requests = (folder / "report.html").as_uri(), [], []
    with api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET_BROWSER).new_page()
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        page.select_option("#run", index=3)
        page.wait_for_selector("[data-shown='3']")
        verdict = page.inner_text("#verdict")
        assert "Too few seeds" in verdict and "cut-short" in verdict and SELECTOR in verdict
        assert all(name in page.inner_text("#suffered") for name in CLIENTS)
        assert CLIENTS[0] in page.inner_text("#samples")

        page.locator("#round").fill("2")
        assert "drawn in round 3" in page.inner_text("#picks")
        similarity = load_study(folder / "b1").members[0].audit.round_score(3).similarity
        hint = page.locator("#matrices rect title").first.text_content()
        assert float(hint.rpartition(" ")[2]) == pytest.approx(similarity[0, 1], abs=1e-3)
        assert page.evaluate("[...document.images].map((i) => i.naturalWidth > 0)") == [True] * 5
    assert problems == []
    assert [url for url in requests if not url.startswith("data:")] == [address]


def test_several_settings_get_a_grid_and_files_of_their_own(tmp_path, make_run):
    for kind in ("class", "task"):
        make_run(tmp_path / kind, changes={"scenario.kind": kind}, tasks=1, clients=("a",))
    assert write_report([tmp_path]) == tmp_path / "report.html"
    grid = pd.read_csv(tmp_path / "report-tables" / "grid.csv")
    assert set(grid["setting"]) == {"digits, class-incremental", "digits, task-incremental"}
    assert grid["baseline"].isna().all()
    assert (tmp_path / "report-figures" / "2-digits-task-incremental-by-task.pdf").is_file()
