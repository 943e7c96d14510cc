"""These tests run the manual's examples as a reader would type them, and follow its links."""

import re
import runpy
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from stock_flower import first_arrays, grid_of
from support import blocks, records, write, write_examples
from tiny_backbones import save_vit

import faircfl
from faircfl.cli import main

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def follow(page, folder):
    """Save the page's files, then carry out its commands in order."""
    write_examples(page, folder)
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        program, *words = shlex.split(line)
        if program == "python":
            runpy.run_path(words[0], run_name="__main__")
        else:
            # Workers would each spend longer on imports than on these runs.
            in_process = ["hydra.launcher.n_jobs=1"] if "-m" in words else []
            assert main([*words, *in_process]) == 0, line


@pytest.mark.slow
def test_the_tutorial(project, capsys):
    page = DOCS / "tutorial.md"
    follow(page, project)
    first, second = (faircfl.resume(f"runs/{name}").figures for name in ("first", "second"))
    assert first["backward_transfer"] < -0.1
    assert second["average_accuracy"] > first["average_accuracy"] + 0.3
    said = capsys.readouterr().out
    for figure in re.findall(r"(?m)^\| ([A-Z][\w ]+) \|", page.read_text()):
        assert figure in said
    compared = faircfl.load_study("runs/compared").runs
    assert compared.groupby("strategy").size().to_dict() == {"forgetful": 3, "random": 3}
    assert set(compared["method"]) == {"fedavg_gem"}
    folder = next(project.glob("runs/compared/strategy=forgetful*"))
    assert records(folder)[-1]["picks"][0]["reason"].startswith("has forgotten")
    assert len(re.findall(r"(?m)^0\.[02] 0\.\d+ \d", said)) == 2


@pytest.mark.slow
def test_extending(project):
    page = DOCS / "extending.md"
    follow(page, project)
    assert len((project / "proximal.py").read_text().splitlines()) < 30
    runs = faircfl.load_study("runs/mine").runs.set_index("group")["average_accuracy"]
    assert len(set(runs)) == 3 and runs["nearest"] > 0.9
    short, replay = ["scenario.rounds_per_task=3"], runpy.run_path("replay.py")["Replay"]()
    assert faircfl.run(short, method=replay, quiet=True).figures["average_accuracy"] > 0.75
    prototypes = runpy.run_path("prototypes.py")["Prototypes"]
    pulled, plain = (faircfl.run(short, method=prototypes(pull=p), quiet=True) for p in (1, 0))
    assert records(pulled.folder)[-1]["losses"] != records(plain.folder)[-1]["losses"]
    tables = (project / "runs/own/report-tables/overview.tex").read_text()
    assert "Median" in tables and "minus" in tables


@pytest.mark.parametrize(("page", "script"), [("api", "quick"), ("data", "wine")])
def test_the_python_examples_train_a_model(page, script, project):
    write_examples(DOCS / f"{page}.md", project)
    assert runpy.run_path(f"{script}.py")["run"].figures["average_accuracy"] > 0.8


def test_a_selector_that_learns_over_runs(project):
    write_examples(DOCS / "extending.md", project)
    known = runpy.run_path("learning.py")["known"]
    assert len(known) == 5 and min(known.values()) < 1


@pytest.mark.slow
def test_a_lora_method_with_prototypes(project):
    write_examples(DOCS / "extending.md", project)
    assert len((project / "lora_prototypes.py").read_text().splitlines()) < 50
    method = runpy.run_path("lora_prototypes.py")["LoraPrototypes"]
    model = faircfl.Pretrained(save_vit(project / "vit"), size=8)

    def accuracy(method, tasks):
        scenario = [f"tasks={tasks}", f"classes_per_task={6 // tasks}", "rounds_per_task=3"]
        settings = [f"scenario.{each}" for each in [*scenario, "order=shared"]]
        run = faircfl.run(settings, model=model, method=method, quiet=True)
        return run.figures["average_accuracy"]

    # This backbone is random, so it needs large steps. With next to none, only prototypes learn.
    learning, idle = method(10, learning_rate=0.01, stay=10), method(1, learning_rate=1e-9)
    assert accuracy(replace(learning, stay=1), tasks=1) > accuracy(idle, tasks=1) + 0.1
    assert accuracy(learning, tasks=2) > accuracy(faircfl.FedAvg(10), tasks=2) + 0.2


def test_tracking(project, capsys):
    write_examples(DOCS / "extending.md", project)
    runpy.run_path("follow.py")
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list("1234")
    assert len(list(project.glob("runs/*/tensorboard/events.*"))) == 1


def test_an_ordinary_flower_app(project):
    write_examples(DOCS / "audit.md", project)
    grid = grid_of(runpy.run_path("in_client.py")["add_counts"])
    result = runpy.run_path("in_server.py")["train"](grid, first_arrays())
    assert result.arrays.to_numpy_ndarrays()[0].tolist() == pytest.approx([10, 10])
    assert records("fairness-log")[-1]["trained"] == [f"site-{node}" for node in (6, 7, 8, 9)]
    assert main(["audit", "fairness-log/evaluations.csv"]) == 0


def test_the_reference_names_the_whole_api_and_nothing_else():
    text = (DOCS / "api.md").read_text()
    cells = re.findall(r"(?m)^\| (`[^|]*) \|", text)
    assert sorted(re.findall(r"`(\w+)`", " ".join(cells))) == sorted(faircfl.__all__)
    assert all(getattr(faircfl, name) is not None for name in faircfl.__all__)


def test_the_examples_import_from_faircfl_alone():
    inner = r"(?m)^(from|import) (faircfl\.|conf|continual|fairness|strategies|\w+_app)"
    assert [p.name for p in PAGES if re.search(inner, "".join(blocks(p, "python")))] == []


@pytest.mark.slow
def test_a_type_checker_sees_the_api(tmp_path):
    program = """\
        import faircfl
        from faircfl import Ridge

        reveal_type(faircfl.run(method=Ridge(penalty=1.0)).figures)
        reveal_type(faircfl.audit_log)
        Ridge(penalty="much")
        faircfl.rn()
    """
    write(tmp_path, {"program.py": program})
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "program.py"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert re.findall(r"program.py:(\d+): error", said) == ["6", "7"], said
    assert "float | None]" in said and "fairness.whole_log.Audit" in said


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text()))
    assert linked == {page.name for page in DOCS.glob("*.md")}


def test_every_file_of_results_is_cited():
    cited = set(re.findall(r"\]\(results/([\w.]+)\)", (DOCS / "results.md").read_text()))
    assert cited == {file.name for file in (DOCS / "results").iterdir()}
