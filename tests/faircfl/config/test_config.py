import json
import shlex
from functools import reduce

import pytest
from support import config_of, write

from faircfl.cli import main
from faircfl.config import plugins
from faircfl.config.choices import CONF_FOLDER
from faircfl.config.compose import amend
from faircfl.config.schema import GROUPS, PLUGIN_GROUPS
from faircfl.sweeps.planning import plan_sweep, read_request

CHOICES = [f"{g}={path.stem}" for g in GROUPS for path in sorted((CONF_FOLDER / g).glob("*.yaml"))]


@pytest.mark.parametrize("choice", CHOICES)
def test_every_yaml_composes_and_builds(choice):
    config = config_of(
        [choice, *(["data.label=y"] if choice in ("data=table", "data=sites") else [])]
    )
    for group in PLUGIN_GROUPS:
        built = plugins.build(group, getattr(config, group))
        assert getattr(config, group)["_target_"].endswith(type(built).__name__)


def test_the_thesis_protocol_is_as_published():
    config = config_of(["experiment=thesis"])
    published = {"local_steps": 400, "server_steps": 100, "batch_size": 32, "learning_rate": 1e-4}
    published |= {"noise": 126, "replay_scope": "own", "replay_weight": 0.5, "matching": 0.0}
    published |= {"label_scale": 1.0, "fake_class_weight": 1.0, "c1": 1.0, "c2": 1.0, "c3": 1.0}
    published["align"] = False
    assert {key: config.method[key] for key in published} == published
    scenario = config.scenario
    assert (scenario.clients, scenario.clients_per_round, scenario.total_rounds) == (5, 3, 200)
    assert (config.data["split"], config.data["size"], config.model["name"]) == (
        "balanced",
        32,
        "acgan",
    )


def test_the_command_line_beats_controls_experiments_and_presets():
    assert config_of(["data=emnist"]).method["local_steps"] == 50
    assert config_of(["experiment=study"]).method["local_steps"] == 15
    method = config_of(["experiment=thesis", "control=no_replay", "method.c1=2"]).method
    assert (method["replay_weight"], method["c1"], method["local_steps"]) == (0, 2, 400)


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ("scenario.client=3", "Did you mean clients? Valid choices: away,"),
        ("stratgy=random", "Did you mean strategy?"),
        ("strategy=dinamic", "Valid choices: debt, dynamic,"),
        ("+method.extra=1", "unknown key method.extra"),
        ("method.replay_scope=all", "'own' or 'federation'"),
        ("device=gpu", "'auto', 'cpu', 'cuda' or 'mps'"),
        ("method.local_steps=0", "method.local_steps=0: Input should be greater"),
        ("method.learning_rate=nan", "finite"),
        ("seed=abc", "seed=abc"),
        ("scenario.clients_per_round=6", "only 5 clients"),
        ("faults.min_replies=4", "only 3 clients train"),
        ("scenario.tasks=6", "12"),
        ("method.noise=11", "at least 14"),
        ("method.batch_size=1", "batch norm"),
        ("model=lstm", "lstm"),
        ("method._target_=nowhere.Thing", "cannot be imported"),
        ("seed=1,2", "faircfl run -m"),
        ("method=fedcil control=frozen", "is a run of method=frozen"),
        ("data=null", "data"),
        ("data.path=~nobody-at-all/x", "nobody-at-all"),
        ("seed", "KEY=VALUE"),
        ("strategy.name=random", "write strategy=random"),
        ("+strategy.name=random", "write strategy=random"),
        ("model._target_=continual.models.auto.Auto", "write faircfl.Auto"),
        ("~output", "cannot be removed"),
        ("~method.c1=7", "does not have the value"),
        ("hydra.searchpath=here", "must be a list"),
        ("-m sweeps=3", "list of grids"),
        ("data=emnist data.path=/nowhere", "/nowhere"),
    ],
)
def test_bad_settings_name_their_cause_before_any_work(overrides, said, tmp_path, capsys):
    assert main(["run", *overrides.split(), f"output={tmp_path / 'run'}"]) == 2
    assert said.lower() in capsys.readouterr().err.lower()
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["my data (2)", "größe", "a=b", "it's", "2024_01", "1e3"])
def test_odd_paths_are_taken_as_typed(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert config_of([f"output={name}"]).output == str(tmp_path.resolve() / name)


def test_data_root_fills_in_a_missing_path():
    assert config_of(["data=emnist", "data_root=/data"]).data["path"] == "/data/emnist"
    assert config_of(["data=emnist", "data_root=/data", "data.path=/own"]).data["path"] == "/own"


def test_a_resume_may_change_how_a_run_is_carried_out():
    assert amend(config_of(), ["engine=ray", "engine.nodes=2"]).engine.nodes == 2
    config = amend(config_of(), ["engine=ray", "faults.timeout=5", "workers=3"])
    assert (config.engine.name, config.faults.timeout, config.workers) == ("ray", 5, 3)


def test_showing_the_configuration_gives_every_key_and_starts_nothing(tmp_path, capsys):
    assert main(["run", "--show", "seed=7", "method=ridge", f"output={tmp_path / 'run'}"]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert (shown["seed"], shown["method"]["lift"], shown["faults"]["retries"]) == (7, 0.5, 2)
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore:provider=hydra.searchpath")
@pytest.mark.parametrize(
    ("line", "key", "value"),
    [
        ("data=emnist ~data.size", "method.image_size", 14),
        ("preset@method=fedcil/emnist", "method.local_steps", 50),
        ("hydra.searchpath=[pkg://nowhere.conf] ++method.c1=2", "method.c1", 2),
        ("model=cnn model.widths.0=8", "model.widths", [8]),
        ("scenario={clients:4}", "scenario.clients", 4),
        ("method.server_steps=${method.local_steps}", "method.server_steps", 25),
    ],
)
def test_the_rest_of_hydras_grammar_composes(line, key, value):
    assert reduce(dict.get, key.split("."), config_of(line.split()).model_dump()) == value


def test_a_class_that_replaces_a_built_in_one_has_its_own_defaults(project):
    module = """\
        from dataclasses import dataclass
        from faircfl import FedAvg

        @dataclass(frozen=True)
        class Mine(FedAvg):
            learning_rate: float = 1.0
    """
    write(project, {"mine.py": module})
    assert config_of(["method=fedavg", "method._target_=mine.Mine"]).method["learning_rate"] == 1


def test_the_examples_of_the_help_compose(project, capsys):
    with pytest.raises(SystemExit):
        main(["run", "--help"])
    lines = capsys.readouterr().out.replace("\\\n", " ").splitlines()
    examples = [shlex.split(line)[2:] for line in lines if line.startswith("    faircfl run")]
    assert len(examples) == 5
    for words in examples:
        overrides = [word for word in words if not word.startswith("-")]
        if "-m" in words:
            request = read_request(overrides, config_dir=None)
            assert len(plan_sweep(request.overrides, request.folder)) == 6
        else:
            config = config_of(overrides)
            assert all(plugins.load(config, group) for group in PLUGIN_GROUPS)
