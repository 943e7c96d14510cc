"""The user's own primary config."""

import pytest
from support import write

from faircfl import FedAvg, UserError
from faircfl.config.compose import compose
from faircfl.config.overrides import config_dir_overrides

BARE = "seed: 3\nmethod: ridge\nscenario: {clients: 7}"
FORMS = {
    "bare": {"config.yaml": BARE},
    "named": {"config.yaml": "seed: 3\nmethod: {name: ridge}\nscenario: {clients: 7}"},
    "written out": {
        "config.yaml": BARE.replace("ridge", "{_target_: continual.methods.ridge.Ridge}")
    },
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
    "own group": {
        "config.yaml": "defaults: [{size: big}, {method: ridge}]\nseed: 3",
        "size/big.yaml": "# @package _global_\nscenario: {clients: 7}",
    },
    "helper key": {"config.yaml": "n: 7\nseed: 3\nmethod: ridge\nscenario: {clients: '${n}'}"},
    "experiment": {"config.yaml": "experiment: recommended\nseed: 3\nscenario: {clients: 7}"},
}


def composed(folder, files, *overrides, name=None):
    write(folder, files)
    return compose([*overrides, *config_dir_overrides(folder, name)])


@pytest.mark.parametrize("form", FORMS)
def test_each_way_of_writing_it_is_honoured_and_the_command_line_wins(form, tmp_path):
    config = composed(tmp_path, FORMS[form])
    assert (config.seed, config.method["name"], config.scenario.clients) == (3, "ridge", 7)
    assert (config.method["penalty"], config.scenario.tasks) == (0.003, 4)
    assert config.notices == ["preset scenario/digits: scenario.tasks=4"]
    config = composed(tmp_path, {}, "seed=4", "method=fedavg")
    assert (config.seed, config.method["name"], config.scenario.clients) == (4, "fedavg", 7)


def test_it_beats_presets_and_experiments_and_yields_to_a_control(tmp_path):
    files = {
        "mine.yaml": "method: {local_steps: 3, c1: 2}\nstrategy: debt\nscenario: {rounds_per_task: 1}"
    }
    config = composed(tmp_path, files, "experiment=study", "control=no_consistency", name="mine")
    assert (config.method["local_steps"], config.scenario.rounds_per_task) == (3, 1)
    assert (config.method["c1"], config.strategy["name"]) == (0, "random")


def test_an_object_beats_it(tmp_path):
    write(tmp_path, {"config.yaml": "method: {local_steps: 3}"})
    config = compose(config_dir_overrides(tmp_path), objects={"method": FedAvg(local_steps=50)})
    assert config.method["local_steps"] == 50 and config.notices[-1].endswith("method.local_steps")


def test_its_own_keys_and_groups_can_be_overridden(tmp_path):
    files = FORMS["own group"] | {"size/small.yaml": "# @package _global_\nscenario: {clients: 4}"}
    assert composed(tmp_path, files, "size=small").scenario.clients == 4
    assert composed(tmp_path, FORMS["helper key"], "n=6").scenario.clients == 6


def test_a_shown_configuration_serves_as_one(tmp_path):
    shown = compose(["experiment=study", "method.c1=3", "strategy=ucb"])
    assert composed(tmp_path, {"config.yaml": shown.model_dump_json()}).method == shown.method
    again = compose(settings=shown.model_dump())
    assert again.model_dump(exclude={"notices"}) == shown.model_dump(exclude={"notices"})


def test_what_is_not_faircfls_is_named(tmp_path):
    config = composed(tmp_path, {"config.yaml": "lr: 0.1\nhydra: {run: {dir: x}}"})
    assert config.notices[-1] == f"not used from {tmp_path / 'config.yaml'}: hydra.run, lr"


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
    ],
)
def test_a_bad_one_is_refused(text, said, tmp_path):
    with pytest.raises(UserError, match=said):
        composed(tmp_path, {"config.yaml": text})


def test_a_missing_one_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"cannot read the config .*other\.yaml"):
        composed(tmp_path, {}, name="other")
