"""The examples of the released manual (commit 6fe7218), as a reader would type them.

The fixtures are verbatim: never change them. Every `run` and `tune` command is composed, and those
that take seconds are also carried out, on made-up files. Commands that set up machines, start
Flower's own programs, install packages or run the project's tests and benchmarks are left out.
"""

import re
import runpy
import shlex
import textwrap
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from support import blocks, records, write, write_examples

import faircfl
from faircfl.cli import main

EXAMPLES = Path(__file__).parents[1] / "fixtures" / "released-examples"
SHORT = ["scenario.rounds_per_task=1", "method.local_steps=2", "method.server_steps=2"]
# Workers would each spend longer on imports than on these runs.
IN_PROCESS = "hydra.launcher.n_jobs=1"

# The names in the tables of the released docs/api.md.
API = """
Architecture Arrays Audit BadUpdate Callback Candidate Classifier Cnn Config Count DataSource
Dataset Debt Dynamic Evaluation Everyone Ewc FairFedCs FairnessWrapper FedAvg FedAvgEr FedAvgEwc
FedAvgGem FedAvgLwf FedCIL FedProx FedWeit Fraction Gem GradientMethod GroupRow Job LeNet5
LogError LowAccuracy LowAverage LowParticipation Lstm MLflow Memory Method Metric Mlp Model Oort
Pick Positive PowerOfChoice Predictor QFedAvg Random Remainder ResNet18 Ridge RoundRecord
RoundRobin RoundScore Row Run RunStart Samples Selection SelectionContext Selector Setup Share
Spec Split Standing State Study Summary Sweep TensorBoard Thresholds Tracker Trained
TrainingContext TunedRidge Tuning TypedState Ucb Update UserError Vgg Weight Whole Withdrawn
audit_log average class_counts export final_metric from_arrays from_frame from_partitioner
from_torch load_model load_study loaded_classifier lowest new_classifier numpy_generator
read_log require_like resume round_metric rounds_waited run seeded_layers sweep torch_generator
tune weights_of withdraw write_report
"""


def page(name):
    return EXAMPLES / f"{name}.txt"


def indented(name):
    text = re.sub(r"(?s)```.*?```", "", page(name).read_text(encoding="utf-8"))
    return [textwrap.dedent(block) for block in re.findall(r"(?m)(?:^    .*\n)+", text)]


def commands(name, starting=""):
    """The words of each of a page's faircfl commands that starts so, without the program."""
    text = "".join([*blocks(page(name), "sh"), *indented(name)]).replace("\\\n", " ")
    lines = re.findall(r"(?m)^(?:faircfl|\./start) (.*)", text)
    return [shlex.split(line, comments=True) for line in lines if line.startswith(starting)]


def type_in(name, starting="", *more, **placeholders):
    """Carries out those commands, with `more` words and with the placeholders filled in."""
    chosen = commands(name, starting)
    assert chosen
    for words in chosen:
        for placeholder, value in placeholders.items():
            words = [word.replace(placeholder, value) for word in words]
        assert main([*words, *more, *([IN_PROCESS] if "-m" in words else [])]) == 0, words


def execute(name, **names):
    """Runs the page's only Python example, and returns its variables."""
    [code] = blocks(page(name), "python")
    exec(code, names)
    return names


def visits(label, client="hospital", task="year", periods=(1, 2), sites=("east", "north", "south")):
    """Made-up patients, whose label follows from their age and dose."""
    table = pd.DataFrame([(s, p) for s in sites for p in periods] * 40, columns=[client, task])
    age, dose = np.random.default_rng(periods).normal(size=(2, len(table)))
    columns = {"age": (50 + 12 * age).round(), "dose": (5 + dose).round(2)}
    return table.assign(**columns, **{label: np.where(age + dose > 0, "yes", "no")})


def first_run():
    """The `runs/first` of several pages: a model of a table."""
    visits("label").to_csv("visits.csv", index=False)
    lines = ["data=table", "data.path=visits.csv", "data.client=hospital", "data.task=year"]
    lines += ["method=ridge", "method.features=32", "scenario.rounds_per_task=2"]
    return faircfl.run(lines, output="runs/first", quiet=True)


def test_every_name_of_the_api_is_there():
    assert [name for name in API.split() if not hasattr(faircfl, name)] == []
    assert callable(import_module("continual.data.export").write_sites)


def training_commands():
    """Each page's overrides, from whichever command takes them."""
    for name in sorted(file.stem for file in EXAMPLES.iterdir()):
        for number, (command, *words) in enumerate(commands(name), 1):
            if command == "federation" and words[1:]:
                words = words[1:]
            elif command == "flower" and words[-1].startswith("overrides="):
                words = shlex.split(words[-1])[0].removeprefix("overrides=").split()
            elif command not in ("run", "tune"):
                continue
            yield pytest.param(name, words, id=f"{name}-{number}")


def choices(word):
    """A swept override as one override for each of its values; any other word as it is."""
    if "=" not in word or not re.search(r"=[^\[ ]*,|=range\(", word):
        return [word]
    override = OverridesParser.create().parse_override(word)
    return [f"{word.partition('=')[0]}={value}" for value in override.sweep_string_iterator()]


@pytest.mark.parametrize(("name", "words"), list(training_commands()))
def test_a_command_composes(name, words, project, capsys):
    """Of a sweep, the first combination does, and each option with the first method to have it."""
    write_examples(page(name), project)
    launcher = re.compile(r"\+?hydra[./]launcher")  # --show takes no launcher's settings
    swept = [choices(word) for word in words if word != "-m" and not launcher.match(word)]
    methods = next((each for each in swept if each[0].startswith("method=")), [])
    first = [each[0] for each in swept]
    options = [word for word in first if word.startswith("method.")] if methods[1:] else []
    first = [word for word in first if word not in options]

    assert main(["run", "--show", *first]) == 0
    assert "scenario" in capsys.readouterr().out
    others = [word for word in first if word not in methods]
    for option in options:
        assert any(main(["run", "--show", *others, each, option]) == 0 for each in methods), option


@pytest.mark.slow
def test_the_readmes_first_run(project):
    [words] = [words for words in commands("README") if words == ["run"]]
    assert main(words) == 0
    assert faircfl.load_study("runs").runs["average_accuracy"].item() > 0.8


def test_the_readmes_table(project):
    table = visits("ill").drop(columns=["hospital", "year"])
    table.to_csv("mine.csv", index=False)
    table.drop(columns="ill").to_csv("NEW.csv", index=False)
    type_in("README", "run experiment=recommended", FILE="mine.csv", COLUMN="ill")
    type_in("README", "predict")
    assert (pd.read_csv("answers.csv")["prediction"] == table["ill"]).mean() > 0.8


def test_the_readmes_frame(project):
    run = execute("README", frame=visits("diagnosis"))["run"]
    assert run.figures["worst_client_accuracy"] > 0.7


def test_the_readmes_operations(project):
    folder = first_run().folder
    type_in("README", "audit", LOG=str(folder / "evaluations"))
    for command in ("resume", "status", "withdraw"):
        type_in("README", command, DIR="runs/first", SITE="north")


@pytest.mark.parametrize("script", ["quick", "wine"])
def test_api(script, project):
    write_examples(page("api"), project)
    assert runpy.run_path(f"{script}.py")["run"].figures["average_accuracy"] > 0.8


def test_audit(project):
    Path("evaluations.csv").write_bytes((first_run().folder / "evaluations.csv").read_bytes())
    type_in("audit")
    assert Path("evaluations-report/report.html").exists()


def test_configuration_takes_awkward_names(project):
    table = visits("1.50").drop(columns=["hospital", "year"])
    table.assign(**{"Mass (g)": 1, "größe": 2, "2020": 3}).to_csv("Trial 3, final.csv", index=False)
    type_in("configuration", "run data=table", *SHORT)


def test_configuration_takes_the_trace(project):
    write(project, {"trace.csv": indented("configuration")[-1]})
    lines = ["scenario.trace=trace.csv", "scenario.rounds=2", "method=ridge", "method.features=8"]
    rounds = records(faircfl.run(lines, quiet=True).folder)
    assert [each["trained"] for each in rounds] == [["client-0"], ["client-0", "client-1"]]


def test_data_reads_the_table(project):
    visits("diagnosis").to_csv("visits.csv", index=False)
    type_in("data", "run data=table", *SHORT)


def test_data_reads_the_folder_of_sites(project):
    folder, *names = indented("data")[-1].split()
    writers = {".csv": "to_csv", ".xlsx": "to_excel", ".parquet": "to_parquet"}
    for period, name in enumerate(names):
        (file := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        table = visits("label", periods=[period]).drop(columns=["hospital", "year"])
        getattr(table, writers[file.suffix])(file, index=False)
    run = faircfl.run(["data=sites", f"data.path={folder}", *SHORT], quiet=True)
    assert set(run.summary.client_accuracy) == {"north", "south"}


@pytest.mark.slow
def test_extending(project):
    write_examples(page("extending"), project)
    type_in("extending")
    runs = faircfl.load_study("runs/mine").runs.set_index("group")["average_accuracy"]
    assert len(set(runs)) == 3 and runs["nearest"] > 0.9
    short, replay = ["scenario.rounds_per_task=3"], runpy.run_path("replay.py")["Replay"]()
    assert faircfl.run(short, method=replay, quiet=True).figures["average_accuracy"] > 0.75
    assert "Median client" in Path("runs/own/report.html").read_text(encoding="utf-8")


def test_fairness():
    assert execute("fairness")["score"].round == 2


def test_flower_strategies(project):
    from stock_flower import first_arrays, grid_of  # stands in for the reader's own Flower app

    write_examples(page("flower-strategies"), project)
    grid = grid_of(runpy.run_path("in_client.py")["add_counts"])
    result = runpy.run_path("in_server.py")["train"](grid, first_arrays())
    assert result.arrays.to_numpy_ndarrays()[0].tolist() == pytest.approx([10, 10])
    assert records("fairness-log")[-1]["trained"] == [f"site-{node}" for node in (6, 7, 8, 9)]
    type_in("flower-strategies")


def test_methods_regularised(project):
    type_in("methods-regularised", "run", SHORT[0])


def test_operating(project):
    def save(file, periods):
        months = [visits("ill", "site", "month", [period]) for period in periods]
        pd.concat(months).to_csv(file, index=False)

    save("visits.csv", [1, 2])
    save("new.csv", [9])
    type_in("operating", "run")
    save("visits.csv", [1, 2, 3])
    for command in ("resume", "status runs", "withdraw runs", "predict"):
        type_in("operating", command)
    # The page gives these two as synopses.
    assert main(["withdraw", "runs/live", "east", "--also", "north", "--purge"]) == 0
    assert main(["status", "runs/live", "--json"]) == 0


def test_predicting(project):
    first_run()
    labelled = visits("label", periods=[3])
    frame = labelled.drop(columns="label")
    labelled.to_csv("labelled.csv", index=False)
    frame.to_csv("new.csv", index=False)
    type_in("predicting", "predict")
    type_in("predicting", "evaluate")
    model = execute("predicting", frame=frame, labelled=labelled)["model"]
    assert model.predict(frame) == pd.read_csv("answers.csv")["prediction"].tolist()


def test_exporting(project):
    first_run()
    type_in("predicting", "export")
    assert Path("runs/first/export/model.onnx").exists()


@pytest.mark.slow
def test_report(project):
    type_in("report", "run", *SHORT)
    type_in("report", "report")
    found = execute("report")
    assert (len(found["accuracy"]), found["matrix"].shape) == (2, (5, 5))
    assert len(found["findings"]) > 0


@pytest.mark.slow
def test_sweeps_give_an_option_to_the_methods_that_have_it(project):
    type_in("sweeps", "run -m method=fedavg,ridge", SHORT[0], "output=sweep")
    assert sorted(faircfl.load_study("sweep").runs["method"]) == ["fedavg", "fedavg", "ridge"]


@pytest.mark.slow
def test_tuning(project):
    type_in("sweeps", "tune", SHORT[0], "scenario.tasks=1", "seed=0", IN_PROCESS)
    assert len(pd.read_csv("runs/tuned/tuning.csv")) == 6


@pytest.mark.slow
def test_tracking(project, capsys, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    write_examples(page("tracking"), project)
    runpy.run_path("follow.py")
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list("1234")
    type_in("tracking", "run", *SHORT, "output=runs/both")
    assert len(list(project.glob("runs/*/tensorboard/events.*"))) == 2


@pytest.mark.slow
def test_the_tutorial(project, capsys):
    write_examples(page("tutorial"), project)
    type_in("tutorial")
    first, second = (faircfl.resume(f"runs/{name}").figures for name in ("first", "second"))
    assert second["average_accuracy"] > first["average_accuracy"] + 0.3
    compared = faircfl.load_study("runs/compared").runs
    assert compared.groupby("strategy").size().to_dict() == {"forgetful": 3, "random": 3}
    assert set(compared["method"]) == {"fedavg_gem"}
    runpy.run_path("compare.py", run_name="__main__")
    assert len(re.findall(r"(?m)^0\.[02] 0\.\d+ \d", capsys.readouterr().out)) == 2
