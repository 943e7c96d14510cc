"""Where a value comes from, and that the user is told."""

import numpy as np
import pytest
import yaml
from support import SMALL, config_of, outcome, run

import faircfl
from faircfl.cli import main
from faircfl.config import plugins
from faircfl.config.choices import CONF_FOLDER
from faircfl.config.compose import compose
from faircfl.config.controls import CONTROLS
from faircfl.config.schema import PLUGIN_GROUPS, Config, Scenario
from faircfl.sweeps.planning import plan_sweep, read_request


def stems(group):
    return sorted(path.stem for path in (CONF_FOLDER / group).glob("*.yaml"))


@pytest.mark.parametrize("group", PLUGIN_GROUPS)
def test_no_choice_repeats_a_default_of_its_class(group):
    for name in stems(group):
        written = yaml.safe_load((CONF_FOLDER / group / f"{name}.yaml").read_text())
        defaults = plugins.defaults_of(plugins.locate(group, written))
        assert [key for key in defaults if key in written and written[key] == defaults[key]] == []


def test_no_file_repeats_a_default_of_the_schema():
    written = yaml.safe_load((CONF_FOLDER / "config.yaml").read_text())
    assert [key for key in written if key in Config.model_fields] == ["output"]
    assert config_of(["data=npz"]).scenario == Scenario()
    assert plugins.build("method", config_of().method) == faircfl.FedCIL()


def test_the_controls_are_those_that_have_a_file():
    assert sorted([*CONTROLS, "none"]) == stems("control")


@pytest.mark.parametrize("setting", ["data=emnist", "data=emotions", "experiment=letters"])
def test_no_method_changes_the_data_or_the_scenario(setting):
    configs = [config_of([setting, f"method={name}"]) for name in stems("method")]
    assert len({(str(config.data), config.scenario) for config in configs}) == 1


def test_fedcil_shrinks_images_exactly_as_the_data_would(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (200, 28, 28), dtype=np.uint8)
    base, data = (
        [*SMALL, "method.local_steps=2", "method.server_steps=2"],
        (images, np.arange(200) % 4),
    )
    inside = run(tmp_path / "inside", "method.image_size=14", base=base, data=data)
    outside = run(tmp_path / "outside", "data.size=14", base=base, data=data)
    assert outcome(inside.folder) == outcome(outside.folder)
    assert len(faircfl.load_model(inside.folder).predict(images[:, None])) == 200


def test_a_chosen_size_of_emnist_is_not_shrunk():
    assert config_of(["data=emnist"]).method["image_size"] == 14
    for more in ("data.size=28", "experiment=thesis"):
        assert config_of(["data=emnist", more]).method["image_size"] is None


def test_a_preset_is_named_with_those_of_its_values_that_hold():
    assert compose(["data=covertype", "method=fedweit", "method.learning_rate=0.5"]).notices == (
        "preset fedweit/covertype: method.local_steps=5 method.sparsity=1e-05",
        "preset scenario/covertype: scenario.tasks=3 scenario.classes=6 scenario.order=shared",
    )
    assert compose(["scenario.tasks=2"]).notices == ()


def test_a_run_prints_its_presets(tmp_path, capsys):
    words = ["control=joint", "method.epochs=1", "scenario.rounds_per_task=1", f"output={tmp_path}"]
    assert main(["run", *words]) == 0
    assert "preset joint/digits: method.batch_size=32\n" in capsys.readouterr().out


@pytest.fixture
def planned(tmp_path):
    def plan(*overrides):
        return plan_sweep(read_request(overrides, config_dir=None).overrides, tmp_path)

    return plan


def test_a_sweep_varies_an_option_for_the_methods_that_have_it(planned, capsys):
    runs = planned("data=covertype", "method=fedavg,ridge", "method.local_steps=1,2", "seed=0,1")
    methods = [run.config.method for run in runs if run.config.seed == 0]
    found = [(method["name"], method.get("local_steps")) for method in methods]
    assert (len(runs), found) == (6, [("fedavg", 1), ("fedavg", 2), ("ridge", None)])
    assert "local_steps" not in runs[-1].config.output + str(runs[-1].overrides)
    said = capsys.readouterr().out
    assert "method.local_steps is not an option of ridge" in said
    assert said.count("preset fedavg/covertype: method.learning_rate") == 1


def test_a_sweep_refuses_an_option_that_no_run_has(planned):
    with pytest.raises(faircfl.UserError, match="Did you mean local_steps"):
        planned("method=fedavg,ridge", "method.local_step=1,2")
