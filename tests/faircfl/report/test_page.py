import csv
import re
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from faircfl.cli import main
from faircfl.report import load_study, write_report
from faircfl.report.plots.variants import setting_plots
from faircfl.report.run_view import run_view
from faircfl.report.sampling import MAX_CLIENTS
from faircfl.report.tables.latex import latex_text

CLIENTS = ("</script><script>alert(1)</script>", "<script>", "=1+1", 'Łódź ε--中😀 "50%"`&#')
# As mathtext this would raise; as LaTeX it would read a file.
SELECTOR = r"=1+1 <b>$\input{x}_$"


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
    latex = [file.read_text("utf-8") for file in tables.glob("*.tex")]
    assert all(r"\input" not in text for text in latex)
    assert latex_text("<b>$") in (tables / "daf.tex").read_text("utf-8")
    assert not (tables / "stale.tex").exists()
    figures = list((folder / "report-figures").iterdir())
    assert [file.read_bytes()[:4] for file in figures] == [b"%PDF"] * 6


def test_flags_reach_the_exports(folder):
    written = pd.read_csv(folder / "runs.csv")["daf"][0]
    lenient = load_study(folder / "a0", thresholds={"round_threshold": 0.5}).runs["daf"][0]
    assert written == pytest.approx(lenient)
    assert written != pytest.approx(load_study(folder / "a0").runs["daf"][0])


def test_no_table_shows_fairness_alone(folder):
    tables = {file: pd.read_csv(file) for file in (folder / "report-tables").glob("*.csv")}
    fair = {f: t["metric"].str.match("d[af]f") for f, t in tables.items() if "metric" in t}
    with_fairness = [file for file, rows in fair.items() if rows.any()]
    assert len(with_fairness) == 4
    for file in with_fairness:
        table = tables[file]
        assert {"average_accuracy", "worst_client_accuracy", "longest_wait"} <= set(table["metric"])
        assert table.loc[fair[file], "informative_rounds"].notna().all()
        assert re.search(r"\\\\\d+ of \d+", file.with_suffix(".tex").read_text("utf-8"))


def test_every_export_is_linked_and_says_that_test_data_steered(folder):
    """These runs are of format 1, which knew no other way."""
    page = (folder / "report.html").read_text("utf-8")
    files = [*folder.glob("report-*/*"), *folder.glob("*.csv")]
    assert set(re.findall(r'href="(?!#|data:)(.*?)"', page)) == {
        file.relative_to(folder).as_posix() for file in files
    }
    for file in files:
        if file.name == "runs.csv":
            assert set(pd.read_csv(file)["steer_on"]) == {"test"}
        elif file.suffix == ".csv":
            assert pd.read_csv(file)["caution"].str.contains("steer_on=test").all()
        elif file.suffix == ".tex":
            captions = re.findall(r"\\caption.*", file.read_text("utf-8"))
            assert all(r"steer\_on=test" in caption for caption in captions)


def test_figures_fit_a_column_at_8_points_and_say_it_too(folder, monkeypatch):
    drawn, save = [], Figure.savefig

    def inspect(figure, file, format, **options):
        save(figure, file, format=format, **options)
        if format == "pdf":
            figure.set_dpi(600)  # at a screen's, letters are widened to whole pixels
            sizes = [text.get_fontsize() for text in figure.findobj(Text) if text.get_text()]
            said = " ".join(text.get_text() for text in figure.texts)
            drawn.append((figure.get_tightbbox(), figure.get_size_inches(), min(sizes), said))

    monkeypatch.setattr(Figure, "savefig", inspect)
    study = load_study(folder)
    assert len(setting_plots(study, study.settings[0])) == len(drawn) == 6
    for box, (width, height), smallest, said in drawn:
        assert width <= 219 / 72.27 and height < 9 and smallest >= 8
        assert box.x0 >= 0 and box.x1 <= width and box.y0 >= 0 and box.y1 <= height
        assert "(steer_on=test)" in said


def test_the_few_tables_compile_and_fit_the_narrowest_column_unscaled(folder, compile_tables):
    expected = "accuracy clients cost daf dff left-behind overview-paired overview"
    assert compile_tables(folder) == expected.split()


def test_latex_spells_what_its_fonts_have_and_numbers_the_rest():
    assert latex_text("Łódź ε a--b") == r"\L{}\'{o}d\'{z} $\varepsilon$ a-{}-b"
    assert latex_text("中") == r"{\ifdefined\Umathchar 中\else[U+4E2D]\fi}"


@pytest.mark.parametrize("similarity", ["participation", "data"])
def test_a_large_run_shows_its_worst_clients_with_their_true_matrices(
    tmp_path, make_run, similarity
):
    random = np.random.default_rng(0)
    log = [
        f"{number},c{client},{task},{int(number % (2 + client % 5) == 0)},{label},"
        f"{random.integers(20)},{20 + (client * (label + 1)) % 70}"
        for number, task in enumerate([1] * 4 + [2] * 4, 1)
        for client in range(50)
        for label in range(2 * task)
    ]
    folder = make_run(tmp_path / "run", log=log)
    (run,) = load_study(folder, thresholds={"similarity": similarity}).members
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
    assert "<b>75.0%.</b>" in page and "log.csv</a>" in page
    assert "Fairness could not be measured by DAF or DFF: no round had two clients" in page
    assert page.count('<section id="one-run">') == 1


def test_in_a_real_browser(folder, open_report):
    page = open_report(folder)
    page.evaluate("document.querySelectorAll('details').forEach((fold) => (fold.open = true))")
    page.select_option("#run", index=3)
    page.wait_for_selector("[data-shown='3']")
    verdict = page.inner_text("#verdict")
    assert "Too few seeds" in verdict and "cut-short" in verdict and SELECTOR in verdict
    assert all(name in page.inner_text("#clients") for name in CLIENTS)
    assert CLIENTS[0] in page.inner_text("#samples")

    page.locator("#round").fill("2")
    assert "drawn in round 3" in page.inner_text("#picks")
    score = load_study(folder / "b1").members[0].audit.round_score(3)
    hint = page.locator("#matrices rect title").first.text_content()
    assert float(hint.rpartition(" ")[2]) == pytest.approx(score.similarity[0, 1], abs=1e-3)
    pairs = np.argwhere(np.triu(score.daf_matrix >= 0.1))
    unfair = {f"{score.clients[i]} and {score.clients[j]}" for i, j in pairs}
    assert set(page.locator("#unfair tbody th").all_text_contents()) == unfair != set()
    assert page.evaluate("[...document.images].map((i) => i.naturalWidth > 0)") == [True] * 7
    with page.expect_download() as download:
        page.locator("#timeline-export a").click()
    saved = pd.read_csv(download.value.path())
    assert "'=1+1" in saved and "steer_on=test" in saved["caution"][0]
    names = [link.get_attribute("download") for link in page.locator("#one-run a[download]").all()]
    assert {"b1-timeline.csv", "b1-round-3-picks.csv", "b1-round-3-daf.csv"} <= set(names)

    for name in CLIENTS:
        page.locator("#clients").get_by_role("link", name=name, exact=True).click()
        page.locator("#client-view h3").get_by_text(f"{name} under", exact=False).wait_for()
        assert page.locator("#client option:checked").text_content() == name


@pytest.fixture
def server(folder):
    """It shows LaTeX as text, so that following such a link leaves the page."""

    class Handler(SimpleHTTPRequestHandler):
        extensions_map: ClassVar = {".tex": "text/plain"}

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as served:
        Thread(target=served.serve_forever).start()
        yield f"http://127.0.0.1:{served.server_port}"
        served.shutdown()


def test_the_view_survives_another_run_an_export_link_and_back(folder, browser, server):
    page = browser.new_page()
    page.goto(f"{server}/report.html")
    page.wait_for_selector("[data-shown='0']")
    page.locator("#round").fill("2")
    page.select_option("#run", index=3)
    page.wait_for_selector("[data-shown='3']")
    assert page.inner_text("#round-label") == "Round 3, task 1"
    page.click("text=Pairs of clients in this round")
    page.click("text=Participation and cost >> nth=0")
    before = page.inner_html("#one-run")

    page.click("nav >> text=Verdict")
    with page.expect_download() as download:
        page.click("#verdict .block >> text=CSV")
    assert (
        download.value.path().read_bytes() == (folder / "report-tables/overview.csv").read_bytes()
    )
    page.click("#verdict .block >> text=LaTeX")
    page.wait_for_url("**/overview.tex")
    assert r"\label{tab:overview}" in page.inner_text("body")
    page.go_back()
    page.wait_for_selector("[data-shown='3']")
    assert page.inner_html("#one-run") == before
    assert page.evaluate("document.getElementById('run').selectedIndex") == 3
    assert page.is_visible("#cost") and not page.is_visible("#accuracy")


def test_row_names_and_the_links_stay_in_sight_on_a_short_page_on_a_phone(folder, open_report):
    page = open_report(folder, width=375)
    assert page.evaluate("document.documentElement.scrollHeight") < 7000
    page.evaluate("scrollTo(0, 99999)")
    assert page.locator("nav").bounding_box()["y"] == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    for box, name in (
        ("#verdict .scroll", "#verdict tbody th"),
        ("#timeline .scroll", "#timeline text"),
    ):
        assert (
            page.locator(box).evaluate("(box) => ((box.scrollLeft = 9999), box.scrollLeft)") > 100
        )
        assert 0 <= page.locator(name).first.bounding_box()["x"] < 150


def test_several_settings_get_a_grid_and_files_of_their_own(tmp_path, make_run):
    for kind in ("class", "task"):
        make_run(tmp_path / kind, changes={"scenario.kind": kind}, tasks=1, clients=("a",))
    assert write_report([tmp_path]) == tmp_path / "report.html"
    grid = pd.read_csv(tmp_path / "report-tables" / "grid.csv")
    assert set(grid["setting"]) == {"digits, class-incremental", "digits, task-incremental"}
    assert grid["baseline"].isna().all()
    assert (tmp_path / "report-figures" / "2-digits-task-incremental-by-task.pdf").is_file()
