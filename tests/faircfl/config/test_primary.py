"""The user's own primary config."""

import json

import pytest
from omegaconf import OmegaConf
from support import config_of, write

from faircfl import FedAvg, UserError
from faircfl.cli import main
from faircfl.config.compose import compose
from faircfl.config.overrides import config_dir_overrides
from faircfl.sweeps.planning import plan_sweep, read_request

PRESET = "preset scenario/digits: scenario.tasks=4"
BARE = "seed: 3\nmethod: ridge\nscenario: {clients: 7}"
FORMS = {
    "bare": {"config.yaml": BARE},
    "named": {"config.yaml": "seed: 3\nmethod: {name: ridge}\nscenario: {clients: 7}"},
    "written out": {"config.yaml": BARE.replace("ridge", "{_target_: faircfl.TunedRidge}")},
    "defaults": {
        "config.yaml": "defaults: [{method: ridge}, _self_]\nseed: 3\nscenario: {clients: 7}"
    },
    "override": {
        "config.yaml": "defaults: [{override /method: ridge}]\nseed: 3\nscenario: {clients: 7}"
    },
    "windows": {"config.yaml": "\ufeff" + BARE.replace("\n", "\r\n")},
    "included": {
        "config.yaml": "defaults: [base, {method: ridge}, _self_]\nseed: 3",
        "base.yaml": "seed: 9\nscenario: {clients: 7}",
    },
    "extends": {
        "config.yaml": "defaults: [base, _self_]\nseed: 3\nmethod: {features: 3072}",
        "base.yaml": "defaults: [{method: ridge}]\nscenario: {clients: 7}",
    },
    "own group": {
        "config.yaml": "defaults: [{size: big}, {method: ridge}]\nseed: 3",
        "size/big.yaml": "# @package _global_\nscenario: {clients: 7}",
    },
    "helper key": {"config.yaml": "n: 7\nseed: 3\nmethod: ridge\nscenario: {clients: '${n}'}"},
    "experiment": {"config.yaml": "experiment: recommended\nseed: 3\nscenario: {clients: 7}"},
}


def planned(folder, files, *overrides, name=None):
    write(folder, files)
    return compose([*config_dir_overrides(folder, name), *overrides])


def composed(folder, files, *overrides, name=None):
    return planned(folder, files, *overrides, name=name).config


@pytest.mark.parametrize("form", FORMS)
def test_each_way_of_writing_it_is_honoured_and_the_command_line_wins(form, tmp_path):
    plan = planned(tmp_path, FORMS[form])
    config = plan.config
    assert (config.seed, config.method["name"], config.scenario.clients) == (3, "ridge", 7)
    assert (config.method["lift"], config.scenario.tasks) == (0.5, 4)
    notices = [notice for notice in plan.notices if "ridge/recommended" not in notice]
    assert notices == [f"primary config: {tmp_path / 'config.yaml'}", PRESET]
    config = composed(tmp_path, {}, "seed=4", "method=fedavg")
    assert (config.seed, config.method["name"], config.scenario.clients) == (4, "fedavg", 7)


def test_it_beats_presets_and_experiments_and_yields_to_a_control(tmp_path):
    files = {"mine.yaml": "method: {local_steps: 3, c1: 2}\nstrategy: ucb\ndata: {size: 20}"}
    files["mine.yaml"] += "\nexperiment: study"
    config = composed(tmp_path, files, "control=no_consistency", name="mine")
    assert (config.method["local_steps"], config.data["size"]) == (3, 20)
    assert (config.method["c1"], config.strategy["name"]) == (0, "random")


def test_the_command_lines_experiment_or_choice_beats_it_and_takes_none_of_its_options(tmp_path):
    files = {"config.yaml": "method: {name: fedavg, learning_rate: 0.5}\nseed: 3"}
    for override, name in [("experiment=recommended", "ridge"), ("method=gem", "gem")]:
        plan = planned(tmp_path, files, override)
        config = plan.config
        assert (config.method["name"], config.seed) == (name, 3)
        assert config.method.get("learning_rate") != 0.5
        assert plan.notices[1].endswith("config.yaml: method.learning_rate")
    assert composed(tmp_path, files, "config_file=null").seed == 0


def test_another_may_extend_it(tmp_path):
    files = {"config.yaml": BARE, "big.yaml": "defaults: [config, _self_]\nscenario: {clients: 50}"}
    config = composed(tmp_path, files, name="big")
    assert (config.seed, config.method["name"], config.scenario.clients) == (3, "ridge", 50)


def test_a_hydra_apps_config_may_hold_its_own_keys_or_be_passed_in_pieces():
    app = OmegaConf.create({"db": {"port": 7}, "scenario": {"clients": "${db.port}"}})
    assert compose(settings=app).notices[0] == "not used from the settings: db"
    assert config_of(settings={"scenario": app.scenario}).scenario.clients == 7


@pytest.mark.parametrize(
    "file",
    [
        "method/fedcil.yaml",
        "preset/scenario/digits.yaml",
        "config.yml",
    ],
)
def test_a_file_that_is_not_read_is_named(file, tmp_path):
    assert planned(tmp_path, {file: "a: 1"}).notices[-1].startswith(f"not used: {tmp_path / file}")


def test_a_sweep_takes_its_output_and_fills_what_it_leaves_open(project):
    write(project, {"my/config.yaml": "output: there\nseed: ???"})
    request = read_request(["seed=1,2"], config_dir="my")
    assert request.folder == project / "there"
    assert [run.config.seed for run in plan_sweep(request.overrides, request.folder)] == [1, 2]


def test_an_object_beats_it(tmp_path):
    write(tmp_path, {"config.yaml": "method: {local_steps: 3}"})
    plan = compose(config_dir_overrides(tmp_path), objects={"method": FedAvg(local_steps=50)})
    assert plan.config.method["local_steps"] == 50
    assert plan.notices[1].endswith("method.local_steps")


def test_its_own_keys_and_groups_can_be_overridden(tmp_path):
    files = FORMS["own group"] | {"size/small.yaml": "# @package _global_\nscenario: {clients: 4}"}
    assert composed(tmp_path, files, "size=small").scenario.clients == 4
    assert composed(tmp_path, FORMS["helper key"], "n=6").scenario.clients == 6


def test_a_shown_configuration_serves_as_one(tmp_path, capsys):
    overrides = ["experiment=study", "method.c1=3", "strategy=ucb", f"output={tmp_path / 'run'}"]
    assert main(["run", "--show", *overrides]) == 0
    shown, plan = capsys.readouterr().out, compose(overrides)
    assert json.loads(shown)["notices"] == list(plan.notices) != []
    assert json.loads(shown)["to_fit"] == plan.to_fit != {}
    for again in (planned(tmp_path, {"config.yaml": shown}), compose(settings=json.loads(shown))):
        assert (again.config, again.to_fit) == (plan.config, plan.to_fit)


def test_a_path_inside_faircfl_is_refused_with_the_public_name(tmp_path):
    text = "data: {name: digits, _target_: continual.data.digits.Digits}\ncolumn_kinds: {}"
    with pytest.raises(UserError, match=r"data\._target_ is .*; write faircfl\.Digits"):
        composed(tmp_path, {"config.yaml": text})


def test_what_is_not_faircfls_is_named(tmp_path):
    plan = planned(tmp_path, {"config.yaml": "lr: 0.1\nhydra: {run: {dir: x}}"})
    assert plan.notices[1] == f"not used from {tmp_path / 'config.yaml'}: hydra.run, lr"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("scenaro: {clients: 7}", "Did you mean scenario"),
        ("scenario: {client: 7}", "scenario.client"),
        ("method: {penalty: 1}", "unknown key method.penalty"),
        ("method: rigde", "Did you mean ridge"),
        ("seed: ???", "seed"),
        ("seed: [1", "cannot read the config"),
        ("- seed", "must hold keys and values"),
        ("defaults: [nowhere]", "nowhere"),
        ("defaults: 3", "defaults"),
        ("defaults: [{method: ridge, data: mnist}]", "defaults"),
        ("method: [ridge, fedavg]", "method"),
        ("scenario: 3", "scenario"),
        ("hydra: 3", "hydra"),
        ("defaults: [config]", "include itself"),
        ("model: resnet50", "config_file=null"),
    ],
)
def test_a_bad_one_is_refused(text, said, tmp_path):
    with pytest.raises(UserError, match=said):
        composed(tmp_path, {"config.yaml": text})


def test_a_missing_one_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"cannot read the config .*other\.yaml"):
        composed(tmp_path, {}, name="other")
