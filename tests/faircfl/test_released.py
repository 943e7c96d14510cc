"""Programs written against the release. The fixtures are its names and pages: never change them."""

import inspect
import re
import shlex
import subprocess
import sys
from dataclasses import asdict, dataclass, replace
from functools import reduce
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from stock_flower import by_hand, first_arrays, grid_of
from support import SMALL, TINY, blocks, outcome, records, run, write, write_examples

import faircfl
from faircfl import compat
from faircfl.cli import main
from faircfl.config import plugins
from faircfl.config.compose import compose
from faircfl.config.overrides import parse

FIXTURES = Path(__file__).parents[1] / "fixtures"
API = {
    module: re.findall(r"  ([\w.]+)(?:\((.*)\))?", names)
    for module, names in re.findall(
        r"(?m)^(\S+)\n((?:  .*\n)*)", (FIXTURES / "released-api.txt").read_text()
    )
}


def page(name):
    return FIXTURES / "released-manual" / f"{name}.txt"


def example(name, **names):
    exec(blocks(page(name), "python")[0], names)
    return names


@pytest.mark.parametrize("module", API)
def test_every_name_is_there_and_takes_its_arguments_in_their_order(module):
    for name, arguments in API[module]:
        found = reduce(getattr, name.split("."), import_module(module))
        if not arguments:
            continue
        renamed = compat.RENAMED_ARGUMENTS.get(found.__module__, {})
        first, _, named = (re.findall(r"\w+", part) for part in arguments.partition("*"))
        released = [renamed.get(argument, argument) for argument in first + named]
        now = [p for p in inspect.signature(found).parameters.values() if p.name != "self"]
        positional = [p.name for p in now if p.kind is p.POSITIONAL_OR_KEYWORD]
        assert positional[: len(first)] == released[: len(first)], name
        assert set(released) <= {p.name for p in now}, name
        required = {p.name for p in now if p.default is p.empty and "VAR" not in p.kind.name}
        assert required <= set(released), name


@pytest.mark.parametrize(
    "line",
    [
        "from conf.fields import *; Count",
        "from conf import plugins; import conf.errors",
        "from strategies.post import Post",
        "from client_app.messages import Order",
        "from server_app.stored_run import FORMAT",
        "from continual.storage import Shelf",
    ],
)
def test_an_old_name_may_be_a_programs_first_import(line, tmp_path):
    subprocess.run([sys.executable, "-c", line], cwd=tmp_path, check=True)


def test_renamed_arguments_and_attributes_work():
    from client_app.messages import Order, Request
    from continual.methods.base import Job
    from strategies.selectors.base import Ballot, Candidate

    told, empty = faircfl.State(values={"a": 1}), faircfl.State()
    job = Job("a", 1, 1, None, None, (), (), shared=empty, brief=told, state=empty)
    assert job.brief is job.instructions is told
    assert replace(job, brief=empty).instructions is empty
    request = Request(run="0" * 32, config=compose(), round=1, orders={"a": Order(brief={"b": 2})})
    assert request.orders["a"].brief == request.clients["a"].instructions == {"b": 2}
    ballot = Ballot(1, faircfl.Tracker(), [Candidate("a", 1, (), 1)], 1, np.random.default_rng(0))
    assert faircfl.Debt().select(ballot=ballot, state={})[0][0].client == "a"


def test_a_method_that_overrides_brief_is_still_asked(tmp_path):
    @dataclass(frozen=True)
    class Old(faircfl.Ridge):
        def brief(self, setup, server, memory, client, task):
            told = super().brief(setup, server, memory, client, task)
            return faircfl.State(values=told.values | {"for": client})

        def train(self, setup, job):
            assert job.brief.values["for"] == job.client
            return super().train(setup, job)

    run(tmp_path / "old", base=SMALL, method=Old(features=16))
    run(tmp_path / "new", base=SMALL, method=faircfl.Ridge(features=16))
    assert outcome(tmp_path / "old") == outcome(tmp_path / "new")


def test_the_old_fedcil_keeps_its_defaults_and_its_subclass_those_of_the_choice(project):
    from continual.methods.fedcil import FedCil

    published = {"local_steps": 400, "server_steps": 100, "learning_rate": 1e-4, "noise": 126}
    published |= {"initial_deviation": 0.02, "replay_scope": "own", "label_scale": 1.0}
    published |= {"fake_class_weight": 1.0, "matching": 0.0, "generators": "averaged"}
    assert asdict(FedCil()) == asdict(faircfl.FedCIL(**published))
    assert isinstance(plugins.build("method", compose().method), FedCil)
    write(
        project, {"old.py": "from continual.methods.fedcil import FedCil\nclass Mine(FedCil): ..."}
    )
    mine = plugins.build("method", compose(["method._target_=old.Mine"]).method)
    assert asdict(mine) == asdict(faircfl.FedCIL(generators="averaged"))


def test_a_patch_of_the_old_fedcil_reaches_a_run_and_can_be_undone(tmp_path):
    from continual.methods.fedcil import FedCil

    train, clients = FedCil.train, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FedCil, "train", lambda *a: clients.append(a[2].client) or train(*a))
        run(tmp_path)
    assert len(clients) == 12 and faircfl.FedCIL.train is train


def test_a_plugin_that_extends_a_built_in_file_and_has_an_option_called_loss(project):
    module = """\
        from dataclasses import dataclass
        from continual.methods.fedavg import FedAvg

        @dataclass(frozen=True)
        class Mine(FedAvg):
            learning_rate: float = 1.0
            loss: str = "ce"
    """
    entry = "defaults: [fedavg, _self_]\n_target_: mine.Mine"
    write(project, {"mine.py": module, "my/method/mine.yaml": entry})
    run("mine", "method=mine", "+method.loss=other", base=SMALL, config_dir="my")
    assert outcome("mine") == outcome(run("plain", "method=fedavg", base=SMALL).folder)


@pytest.mark.filterwarnings("ignore:provider=hydra.searchpath")
@pytest.mark.parametrize(
    ("line", "key", "value"),
    [
        ("data=emnist ~data.size", "method.image_size", 14),
        ("preset@method=fedcil/emnist", "method.local_steps", 50),
        ("hydra.searchpath=[pkg://nowhere.conf] ++method.c1=2", "method.c1", 2),
        ("+method.name=label", "method.name", "label"),
        ("model=cnn model.widths.0=8", "model.widths", [8]),
        ("scenario={clients:4}", "scenario.clients", 4),
        ("method.server_steps=${method.local_steps}", "method.server_steps", 25),
    ],
)
def test_hydras_other_overrides_still_compose(line, key, value):
    assert reduce(dict.get, key.split("."), compose(line.split()).model_dump()) == value


def test_the_manuals_plugins(project):
    write_examples(page("extending"), project)
    sys.path.insert(0, str(project))
    [command] = re.findall(r"faircfl (run --config-dir .*)", page("extending").read_text())
    assert main([*command.split(), "output=run"]) == 0
    assert "forgetting" in records("run")[-1]["picks"][0]["reason"]
    assert faircfl.resume("run", quiet=True).summary.average_accuracy > 0.9


def test_the_manuals_data_set_and_tracker():
    assert len(example("data", __name__="wine")["Wine"]().load(0).test.y) == 36
    assert example("fairness")["score"].round == 2


@pytest.mark.slow
def test_the_manuals_run_and_prediction(project):
    finished = example("configuration")["run"]
    assert finished.summary.average_accuracy > 0.85
    finished.folder.rename("runs/first")
    digits = plugins.build("data", finished.config.data).load(1).test
    model = example("runs", images=digits.x)["model"]
    assert np.mean(np.array(model.predict(digits.x)) == digits.y.astype(str)) > 0.85


def test_the_manuals_report(project):
    for selector in ("random", "dynamic"):
        run(project / "runs" / "selectors" / selector, f"strategy={selector}", base=TINY)
    found = example("report")
    assert (len(found["accuracy"]), found["matrix"].shape) == (2, (5, 5))


def test_the_manuals_flower_strategy(project):
    example("audit")["LoggingFedAvg"]().start(grid_of(by_hand), first_arrays(), 2)
    log = faircfl.read_log("evaluations.csv")
    assert (len(log), log["selected"].all(), log["correct"].sum()) == (32, True, 4 * 44)


COMMANDS = sorted(
    {
        line
        for file in (FIXTURES / "released-manual").iterdir()
        for line in re.findall(r"(?m)^\s*faircfl run (.*[^\\\n])$", file.read_text())
        if "--config-dir" not in line
    }
)


@pytest.mark.parametrize("line", COMMANDS)
def test_the_manuals_commands_still_describe_runs(line, project, monkeypatch):
    """Their data is not here, or their runs take hours, so they stop where training would start."""
    started = []

    def launch(folder, runs, launcher):
        started.extend(config for config, _ in runs)
        return {}

    monkeypatch.setattr("faircfl.sweeps.launch", launch)
    monkeypatch.setattr("faircfl.runs.start", lambda config, *_, **__: started.append(config))
    words = shlex.split(line, comments=True)
    assert main(["run", *words]) == 0
    assert started or "--show" in words
    for override in parse(w for w in words if re.match(r"(seed|data\.(?!path)\w+)=[^,]*$", w)):
        *section, key = override.key_or_group.split(".")
        assert reduce(dict.get, section, started[0].model_dump())[key] == override.value()
