"""A new private run refuses an option of its method that would have no effect."""

from dataclasses import dataclass, fields

import pytest
import yaml
from clinics import save_site
from network import RealSites, run_on, site
from support import SMALL, run, status, stop_at

import faircfl
from faircfl import Ridge, TunedRidge, UserError
from faircfl.cli import main
from faircfl.config import plugins
from faircfl.config.choices import CONF_FOLDER
from faircfl.config.compose import compose
from faircfl.config.plan import RunPlan
from faircfl.running.runs import start
from server_app.opening import begin

PRIVATE = [*SMALL, "privacy.epsilon=3"]
RIDGE = [*PRIVATE, "method=ridge"]


@dataclass(frozen=True)
class OwnTraining(Ridge):
    def train(self, setup, job):
        return super().train(setup, job)


@dataclass(frozen=True)
class OwnOption(Ridge):
    width: int = 1


@pytest.mark.parametrize(
    "lines",
    [
        "features=64",
        "features=3072",  # the default
        "penalty=1",
        "sharpness=2",
        "lift=0",
        "upright=false",
        "upright=false edges=false",
    ],
)
def test_an_override_is_refused_before_anything_is_written(lines, tmp_path):
    with pytest.raises(UserError, match=rf"no use for method\.{lines.partition('=')[0]}\b"):
        run(tmp_path / "run", *(f"method.{line}" for line in lines.split()), base=RIDGE)
    assert not any(tmp_path.iterdir())


def test_an_option_in_a_file_or_an_object_is_refused(tmp_path):
    (file := tmp_path / "mine.yaml").write_text("method: {lift: 0.1, penalty: 2}")
    with pytest.raises(UserError, match=r"no use for method\.penalty, method\.lift\b"):
        run(tmp_path / "run", f"config_file={file}", base=RIDGE)
    for method, key in (TunedRidge(features=8), "features"), (OwnOption(width=2), "width"):
        with pytest.raises(UserError, match=rf"no use for method\.{key}\b"):
            run(tmp_path / "run", base=PRIVATE, method=method)


def test_a_real_run_is_refused_though_nobody_named_its_epsilon(tmp_path):
    save_site(tmp_path, "data", 1)
    grid = RealSites({2: site("a", tmp_path / "data", tmp_path / "a", exact=False)})
    base = ["experiment=recommended", "data=sites", "data.label=ill", "scenario.clients=1"]
    with pytest.raises(UserError, match=r"no use for method\.lift.*privacy\.exact=true"):
        run_on(grid, tmp_path / "run", "method.lift=0", base=base)
    assert not (tmp_path / "run/run.json").exists() and not (tmp_path / "a/log.jsonl").exists()


def test_a_sweep_over_epsilon_says_how_to_keep_the_option(tmp_path):
    lines = ["experiment=recommended", "privacy.epsilon=null,3", "method.features=64"]
    with pytest.raises(UserError, match=r"no use for method\.features.*in a sweep of their own"):
        faircfl.sweep([*lines, f"output={tmp_path / 'sweep'}"])
    assert not any(tmp_path.iterdir())


def test_an_option_that_has_an_effect_is_taken(tmp_path):
    def begun(name, *lines, **objects):
        return begin(compose([*lines, f"output={tmp_path / name}"], objects=objects)).config.method

    assert begun("used", *RIDGE, "method.balance=0")["balance"] == 0
    assert begun("alone", *RIDGE, "control=alone", "method.features=8")["features"] == 8
    assert begun("own", *PRIVATE, method=OwnTraining(features=8))["features"] == 8


def test_a_presets_option_is_passed_over_with_a_notice(tmp_path):
    lines = [*RIDGE, "experiment=churn", "data=digits", "scenario.clients=5", f"output={tmp_path}"]
    assert begin(compose(lines)).config.method["features"] == 1024
    assert "no use for a preset's method.features" in (tmp_path / "run.json").read_text()


def test_the_defaults_that_show_prints_can_be_given_back(tmp_path, capsys):
    assert main(["run", *PRIVATE, "experiment=recommended", "--show"]) == 0
    (file := tmp_path / "shown.yaml").write_text(capsys.readouterr().out)
    assert "lift" in yaml.safe_load(file.read_text())["method"]
    assert begin(compose([f"config_file={file}", f"output={tmp_path / 'run'}"])).config.epsilon == 3


def test_a_stored_run_with_such_an_option_resumes(tmp_path):
    config = compose([*RIDGE, "method.features=64", f"output={tmp_path}"]).config
    with pytest.raises(KeyboardInterrupt):
        start(RunPlan(config), quiet=True, callbacks=[stop_at(1)])
    assert faircfl.resume(tmp_path, quiet=True).config.method["features"] == 64
    assert status(tmp_path)["state"] == "finished"


@pytest.mark.parametrize("name", sorted(each.stem for each in (CONF_FOLDER / "method").iterdir()))
def test_a_method_names_every_option_that_its_private_form_lacks(name):
    method = plugins.load(compose([f"method={name}"]).config, "method")
    before, after = ({f.name for f in fields(each)} for each in (method, method.with_privacy()))
    assert before - after == set(method.unused_under_privacy)
