"""A browser opens one client's view, and the reports of unlike inputs."""

import json

import numpy as np
import pandas as pd
import pytest
from support import SMALL, run

from faircfl.cli import main
from faircfl.report import load_study, write_report
from faircfl.report.tables import setting_tables

pytestmark = pytest.mark.slow


def rows_of(page, title):
    """Return the cells of the client's table with this title, by the name of their row."""
    block = page.locator("#client-view .block").filter(
        has=page.locator(f"h4:text-matches('^{title}(CSV)?$')")
    )
    lines = [row.locator("th, td").all_inner_texts() for row in block.locator("tbody tr").all()]
    return {name: [cell.split("\n")[-1] for cell in cells] for name, *cells in lines}


def wait_for_client(page, name):
    page.wait_for_selector(f"#client-view h3:text-matches('^{name} under')")
    assert 0 <= page.locator("#one-client").bounding_box()["y"] < 400


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """A real run and its control. At `odd` the dose means the opposite, and `late` misses 1998."""
    folder, random, size = tmp_path_factory.mktemp("sites"), np.random.default_rng(0), 3000
    table = pd.DataFrame(
        {
            "site": random.choice(["big", "late", "odd"], size, p=[0.5, 0.3, 0.2]),
            "year": random.choice([1998, 1999], size),
            "sex": random.choice(["f", "m"], size),
            "dose": random.normal(size=size).round(4),
        }
    )
    table["ill"] = np.where((table["dose"] > 0) != (table["site"] == "odd"), "yes", "no")
    table.query("site != 'late' or year == 1999").to_csv(folder / "visits.csv", index=False)
    options = "data=table data.label=ill data.client=site data.task=year data.group=sex"
    options += " method=ridge method.features=32 method.personalise=false strategy=everyone"
    base = [*SMALL, *options.split(), f"data.path={folder / 'visits.csv'}"]
    run(folder / "joined", base=base)
    run(folder / "alone", "control=alone", base=base)
    write_report([folder])
    return folder


def counts(folder, query):
    log = pd.read_csv(folder / "evaluations.csv").query(query)
    rows = log[log["round"] == log["round"].max()]
    return f"{rows['correct'].sum()} of {rows['total'].sum()}"


def test_one_clients_view_has_its_counts_by_period_label_and_group(sites, open_report):
    page = open_report(sites)
    page.click("#verdict .answers a:text-is('odd') >> nth=0")
    wait_for_client(page, "odd")
    assert page.url.endswith("#client=odd&run=joined")

    def both(query):
        return [
            counts(sites / name, f"client == 'odd' and {query}") for name in ("joined", "alone")
        ]

    by_period = rows_of(page, "By period")
    assert list(by_period) == ["1998", "1999", "all, pooled"]
    joined, alone = both("`class` in ['yes', 'no']")
    assert by_period["1998"][:2] == [joined, alone]
    shares = [int(text.split()[0]) / int(text.split()[2]) for text in (joined, alone)]
    assert by_period["1998"][2] == f"−{100 * (shares[1] - shares[0]):.1f}"
    assert by_period["1998"][3] == counts(sites / "joined", "client == 'odd' and task == 1")
    women = "group == 'f' and `class` in "
    assert rows_of(page, "By label and sex")["yes, f"][:2] == both(f"{women}['yes', 'yes@1999']")
    assert rows_of(page, "By period, label and sex")["1999: no, f"][:2] == both(
        f"{women}['no@1999']"
    )
    with page.expect_download() as download:
        page.click("#client-view >> text=CSV")
    assert download.value.suggested_filename == "joined-client-odd.csv"
    saved = pd.read_csv(download.value.path()).query("period == 1998")
    assert f"{saved['alone_correct'].sum()} of {saved['alone_total'].sum()}" == alone


def test_the_address_the_list_and_back_choose_the_client(sites, open_report):
    page = open_report(sites, "#client=late&run=joined", width=375)
    wait_for_client(page, "late")
    assert list(rows_of(page, "By period")) == ["1999", "all, pooled"]  # which is its task 1
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    page.select_option("#client", "big")
    wait_for_client(page, "big")
    page.select_option("#client-run", "alone, seed 0")
    page.wait_for_selector("h3:text-is('big under alone, seed 0')")
    page.go_back()
    page.go_back()
    wait_for_client(page, "late")

    page.click("#verdict .linked a >> nth=0")
    wait_for_client(page, "odd")
    page.goto(page.url.replace("odd", "nobody"))
    page.wait_for_selector("text=no scores of a client named nobody")


def test_back_from_a_client_returns_to_the_open_fold_that_led_there(sites, open_report):
    page = open_report(sites)
    page.click("summary:text-is('Every client')")
    link = page.locator("#clients a:text-is('big')")
    link.scroll_into_view_if_needed()
    before = link.bounding_box()
    link.click()
    wait_for_client(page, "big")
    page.go_back()
    page.wait_for_selector("#client-view h3", state="detached")
    assert link.bounding_box() == before


def test_periods_and_the_file_go_by_their_names(sites, open_report):
    study = load_study(sites)
    assert study.settings == ["visits.csv, by year"]
    assert setting_tables(study, study.settings[0])["daf"].headings[0] == "1999"
    assert "visits.csv, by year" in (sites / "report-tables/daf.tex").read_text("utf-8")
    assert open_report(sites).inner_text("#round-label").endswith(", 1999")


def test_a_single_run_with_failed_clients(tmp_path, make_run, open_report):
    failure = {"client": "b", "stage": "train", "cause": "<i>out of memory</i>"}
    events = {7: {"skipped": True, "trained": []}, 8: {"failures": [failure]}}
    folder = make_run(tmp_path / "run", events=events)
    write_report([folder])
    page = open_report(folder)
    verdict = page.inner_text("#verdict")
    assert "b in round 8 (<i>out of memory</i>)" in verdict and "Comparison" not in verdict
    assert page.get_attribute("#timeline path[fill='#d55e00']", "d").count("z") == 1
    page.click("#picks tr:has-text('Failed at train: <i>out of memory</i>') a")
    wait_for_client(page, "b")
    assert rows_of(page, "By task")["all, pooled"][0] == counts_of_last_round(folder, "b")
    page.locator("#round").fill("6")
    assert page.inner_text("#round-label") == "Round 7, task 2, skipped"


def counts_of_last_round(folder, client):
    rows = load_study(folder).members[0].audit.log.query("round == 8 and client == @client")
    return f"{rows['correct'].sum()} of {rows['total'].sum()}"


def test_a_log_of_200_clients_of_which_one_is_left_behind(tmp_path, open_report):
    random = np.random.default_rng(0)
    lines = ["round,client,task,selected,class,correct,total"]
    for number in range(1, 21):
        task = 1 + (number > 10)
        for client in range(200):
            for label in range(task):
                is_lost = (client, label) == (150, 0) and number >= 19
                correct = 0 if is_lost else 160 + random.integers(4)
                trained = int(client % 10 == number % 10)
                lines.append(f"{number},site {client},{task},{trained},{label},{correct},200")
    (tmp_path / "log.csv").write_text("\n".join(lines) + "\n")
    assert main(["audit", str(tmp_path / "log.csv"), "--report"]) == 0
    folder = tmp_path / "log-report"
    assert (folder / "report.html").stat().st_size < 1_000_000
    page = open_report(folder, width=375)
    assert page.evaluate(
        "[document.documentElement.scrollWidth, document.body.scrollHeight < 6000]"
    ) == [375, True]
    assert "19 of 19 by DAF and 10 of 10 by DFF. Left behind: site 150." in page.inner_text(
        "#verdict"
    )
    assert page.inner_text("#behind") == "Left behind in round 20: site 150."
    page.click("#timeline a >> nth=0")
    wait_for_client(page, "site 150")
    assert "Left behind by DFF in round 19–20." in page.inner_text("#client-view")
    assert rows_of(page, "By task")["task 1"][0] == "0 of 200"
    assert page.locator("#client option").all_inner_texts()[1:] == [f"site {n}" for n in range(200)]
    page.click("summary:text-is('Who suffered most')")
    assert page.locator("#suffered tbody th").all_inner_texts() == ["site 150"] * 2


def test_a_gain_is_on_the_clients_own_labels_and_noisy_counts_say_so(tmp_path, open_report):
    options = ["method=ridge", "method.features=32", "method.personalise=false"]
    run(tmp_path / "joined", *options, base=SMALL)
    run(tmp_path / "alone", *options, "control=alone", base=SMALL)
    write_report([tmp_path])
    clients = load_study(tmp_path).clients.query("run == 'joined'").set_index("client")
    name = (clients["joined"] - clients["average_accuracy"]).idxmax()
    page = open_report(tmp_path, f"#client={name}&run=joined")
    wait_for_client(page, name)
    own = json.loads((tmp_path / "joined/final.json").read_text())["own"][name]
    among_all, among_own, alone, gain, *_ = rows_of(page, "By task")["all, pooled"]
    total = int(alone.split()[-1])
    assert among_own == f"{sum(own.values())} of {total}" != among_all
    expected = 100 * (sum(own.values()) - int(alone.split()[0])) / total
    assert float(gain.replace("−", "-")) == pytest.approx(expected, abs=0.051)

    header = "round,client,task,selected,class,correct,total,score_noise,total_noise,fresh"
    (tmp_path / "noisy.csv").write_text(f"{header}\n1,a,1,1,x,-4,-3,5,5,1\n1,b,1,1,x,25,20,5,5,1\n")
    assert main(["audit", str(tmp_path / "noisy.csv"), "--report"]) == 0
    page = open_report(tmp_path / "noisy-report", "#client=b")
    wait_for_client(page, "b")
    said = page.inner_text("#client-view")
    assert "100.0%\n25 of 20" in said and "hold privacy noise" in said


def test_a_study_of_14_selectors_gets_a_row_for_each_and_tables_that_fit(
    tmp_path, make_run, open_report, compile_tables
):
    folder, clients = tmp_path / "sweep", [f"client-{number}" for number in range(12)]
    for at in range(14):
        for seed in range(3):
            changes = {"strategy.name": f"low_selector_{at}" if at else "random"}
            make_run(
                folder / f"{at}-{seed}",
                seed=seed,
                changes=changes,
                clients=clients,
                skill=0.5 + at / 50,
            )
    write_report([folder], primary="worst_tenth_over_time")
    assert "left-behind" in compile_tables(folder)
    page = open_report(folder, "#client=client-3&run=5-1")
    wait_for_client(page, "client-3")
    assert len(rows_of(page, "Under each variant, with seed 1")) == 14
    assert page.inner_text("#verdict dt >> nth=0") == "Primary metric"
    figure = page.locator("figure:has-text('round by round') >> nth=0")
    assert "Over each row" in figure.inner_text() and "Shown:" not in figure.inner_text()
