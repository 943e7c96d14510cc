"""No code runs because a folder names it. Each module here leaves a mark when it is imported."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from clinics import COLUMNS, RIDGE, save, table_of
from flwr.app import Context, RecordDict
from support import merged, status, stop_at, write

import faircfl
from faircfl import UserError
from faircfl.cli import main
from faircfl.sweeps.sweep import resume_sweep
from server_app import app
from server_app.opening import stored_config
from server_app.trust import signatures

MARKING = """\
    from dataclasses import dataclass
    from pathlib import Path

    import faircfl

    Path(__file__).with_suffix(".ran").touch()

    @dataclass(frozen=True)
    class Method(faircfl.TunedRidge):
        pass

    @dataclass(frozen=True)
    class Selector(faircfl.Everyone):
        pass

    @faircfl.final_metric("Seven")
    def seven(audit):
        return 7

    def follow(record):
        pass
"""
OWN_METHOD = "method._target_=mine.Method"
ONE_JOB = "hydra.launcher.n_jobs=1"
FIXTURES = Path(__file__).parents[1] / "fixtures"


class Desk:
    """A desk is a user's folder, with their data and with their plug-ins in `code`."""

    def __init__(self, folder, monkeypatch):
        self.folder, self._monkeypatch, self._path = folder, monkeypatch, list(sys.path)
        write(folder, {"code/mine.py": MARKING, "code/other.py": MARKING})
        self.data = str(save(table_of("abc", [1, 2]), folder / "visits.csv"))
        monkeypatch.setenv("FAIRCFL_STATE", str(folder / "first-machine"))
        monkeypatch.setattr("faircfl.sweeps.sweep.write_report", str)  # which takes seconds

    def overrides(self, *more):
        return merged(RIDGE, COLUMNS, [f"data.path={self.data}", "plugin_path=[code]", *more])

    def run(self, *more, finished=True):
        if finished:
            faircfl.run(self.overrides(*more), output="run", quiet=True)
        else:
            with pytest.raises(KeyboardInterrupt):
                faircfl.run(self.overrides(*more), output="run", quiet=True, callbacks=[stop_at(1)])
        self.restart()

    def plan_sweep(self, *more):
        """Leave a sweep that has begun none of its runs."""
        with self._monkeypatch.context() as patch:
            patch.setattr("faircfl.sweeps.sweep.launch", lambda *_: {})
            faircfl.sweep(self.overrides(ONE_JOB, "output=sweep", *more))
        self.restart()

    def restart(self):
        """Be as a new process is."""
        sys.path[:] = self._path
        for name in ("mine", "other"):
            sys.modules.pop(name, None)
        for mark in self.folder.rglob("*.ran"):
            mark.unlink()
        self._monkeypatch.setattr(signatures, "_KEY_OF_THIS_PROCESS", os.urandom(32))

    def go_elsewhere(self):
        self._monkeypatch.setenv("FAIRCFL_STATE", str(self.folder / "second-machine"))
        signatures.sign(["that user has a key too"])

    @property
    def imported(self):
        return sorted(mark.stem for mark in self.folder.rglob("*.ran"))


@pytest.fixture
def desk(project, monkeypatch):
    return Desk(project, monkeypatch)


def edit(file, change):
    content = json.loads(Path(file).read_text())
    change(content)
    Path(file).write_text(json.dumps(content))


def edit_config(**changes):
    def change(run):
        for key, value in changes.items():
            run["config"][key] = run["config"][key] | value if isinstance(value, dict) else value

    edit("run/run.json", change)


def test_an_own_run_needs_no_extra_step_even_after_a_move(desk):
    desk.run(OWN_METHOD, "metrics=[other.seven]", "callbacks=[other.follow]", finished=False)
    Path("run").rename("renamed")
    assert main(["resume", "renamed"]) == 0
    desk.restart()
    assert main(["predict", "renamed", desk.data]) == 0
    assert desk.imported == ["mine"]


def test_elsewhere_every_command_refuses_or_does_without_the_code(desk, capsys):
    desk.run(OWN_METHOD, "metrics=[other.seven]")
    desk.go_elsewhere()
    for words in (
        ["predict", "run", desk.data],
        ["evaluate", "run", desk.data],
        ["export", "run"],
        ["resume", "run"],
        ["withdraw", "run", "a"],
    ):
        assert main(words) == 2
        assert "method: mine.Method" in capsys.readouterr().err
    for command in ("status", "audit", "report"):
        assert main([command, "run"]) == 0
    assert faircfl.load_study("run").runs["seven"].item() == 7
    assert desk.imported == [] and str(desk.folder / "code") not in sys.path


def test_the_refusals_own_words_name_the_code(desk, monkeypatch):
    desk.run(OWN_METHOD, "metrics=[other.seven]")
    desk.go_elsewhere()
    Path("code").rename("theirs")
    with pytest.raises(UserError) as refusal:
        faircfl.resume("run")
    said = str(refusal.value).replace("FOLDER", "theirs")
    flags = shlex.split(re.search("with a command: +(.*)", said)[1])
    assert main(["withdraw", "run", "a", *flags]) == 0
    desk.restart()
    assert faircfl.load_model("run", code=json.loads(re.search(r"code=(\[.*)", said)[1])).predict(
        desk.data
    )

    def under_flower(**settings):
        settings |= {"overrides": "", "resume": "run"}
        app.app(None, Context(1, 1, {}, RecordDict(), settings))

    monkeypatch.setattr(app, "is_simulation", lambda grid: True)
    with pytest.raises(UserError, match="names code"):
        under_flower(code="")
    [setting] = shlex.split(re.search("--run-config (.*)", said)[1])
    under_flower(code=json.loads(setting.removeprefix("code=")))
    assert main(["resume", "run", *flags, "device=cpu"]) == 0


def test_a_resume_remembers_the_named_code_only_if_that_is_all_of_it(desk):
    desk.run(OWN_METHOD, "callbacks=[other.follow]")
    desk.go_elsewhere()
    Path("code").rename("theirs")
    faircfl.resume("run", ["callbacks=[]"], code="theirs/mine.py", quiet=True)
    desk.restart()
    with pytest.raises(UserError, match="names code"):
        faircfl.load_model("run")
    faircfl.resume("run", code="theirs", quiet=True)
    desk.restart()
    assert faircfl.load_model("run").predict(desk.data)


def test_predicting_needs_only_the_method_and_the_model(desk):
    desk.run("strategy._target_=mine.Selector", "metrics=[mine.seven]", "callbacks=[mine.follow]")
    desk.go_elsewhere()
    assert faircfl.load_model("run").predict(desk.data)
    assert desk.imported == [] and str(desk.folder / "code") not in sys.path


def test_naming_one_file_or_object_admits_no_other(desk):
    desk.run(OWN_METHOD, "callbacks=[other.follow]", finished=False)
    desk.go_elsewhere()
    with pytest.raises(UserError, match=r"it:\n  callbacks: other.follow\n  to be"):
        faircfl.resume("run", code="code/mine.py")
    from mine import Method

    with pytest.raises(UserError, match=r"it:\n  callbacks: other.follow\n  to be"):
        faircfl.resume("run", method=Method())
    faircfl.resume("run", ["callbacks=[]"], method=Method(), quiet=True)
    assert desk.imported == ["mine"] and status("run")["state"] == "finished"


def test_no_edit_of_the_names_or_paths_keeps_the_signature(desk):
    desk.run(OWN_METHOD, finished=False)
    shutil.copytree("code", "run/code")
    original = Path("run/run.json").read_bytes()
    for changes in (
        {"method": {"_target_": "other.Method"}},
        {"method": {"penalty": 3.0}},
        {"data": {"_target_": "other.Method"}},
        {"model": {"_target_": "other.Method"}},
        {"strategy": {"_target_": "other.Selector"}},
        {"metrics": ["other.seven"]},
        {"callbacks": ["other.follow"]},
        {"plugin_path": [str(desk.folder / "run/code")]},
        {"engine": {"address": "127.0.0.1:1"}},
    ):
        Path("run/run.json").write_bytes(original)
        edit_config(**changes)
        with pytest.raises(UserError, match="names code"):
            faircfl.resume("run")
    assert desk.imported == []


def test_only_built_in_parts_of_the_right_kind_pass(desk):
    desk.run()
    desk.go_elsewhere()
    original = Path("run/run.json").read_bytes()
    for changes in (
        {"callbacks": ["builtins.print"]},
        {"callbacks": ["faircfl.export"]},
        {"callbacks": ["faircfl.cli.main"]},
        {"method": {"_target_": "faircfl.Table"}},
        {"metrics": ["faircfl.Ridge"]},
    ):
        edit_config(**changes)
        for code in ((), "code"):
            with pytest.raises(UserError, match="names code"):
                faircfl.resume("run", code=code)
        Path("run/run.json").write_bytes(original)
    edit_config(callbacks=["tensorboard", "faircfl.MLflow"])
    config = stored_config(Path("run"))
    assert (config.callbacks, config.plugin_path) == (["tensorboard", "faircfl.MLflow"], [])


def test_a_named_file_cannot_stand_in_for_an_installed_module(desk):
    desk.run()
    write(desk.folder, {"run/pprint.py": "def pprint(record): pass"})
    edit_config(callbacks=["pprint.pprint"])
    with pytest.raises(UserError, match="would import another module"):
        stored_config(Path("run"), code="run/pprint.py")
    assert stored_config(Path("run"), code="pprint").callbacks == ["pprint.pprint"]


def test_an_entry_that_claims_to_be_an_object_is_not_imported(desk):
    desk.run(OWN_METHOD, finished=False)
    sys.path.append(str(desk.folder / "code"))
    edit_config(method={"_given_": True})
    for use in (faircfl.load_model, faircfl.resume):
        with pytest.raises(UserError, match="Pass it again"):
            use("run")
    assert desk.imported == []


def test_a_stored_value_is_never_interpolated(desk, monkeypatch):
    desk.run()
    monkeypatch.setenv("PRIVATE", "its value")
    edit_config(experiment="${oc.env:PRIVATE}")
    assert stored_config(Path("run"), ["device=cpu"]).experiment == "${oc.env:PRIVATE}"


def test_a_folder_cannot_choose_a_cluster(desk):
    desk.run()
    edit_config(engine={"name": "ray", "address": "127.0.0.1:1"})
    with pytest.raises(UserError, match=r"Ray cluster at 127.0.0.1:1.*engine=local"):
        stored_config(Path("run"), ["engine.nodes=2"])
    assert stored_config(Path("run"), ["engine=local"]).engine.address is None
    assert stored_config(Path("run"), ["engine.address=127.0.0.1:2"]).engine.name == "ray"


def test_modules_in_a_folder_do_not_run_when_it_is_the_current_one(desk, monkeypatch):
    desk.run(finished=False)
    # Python's own modules try to import `msvcrt`, which only Windows has.
    mark = "open(__file__[:-2] + 'ran', 'w').close()\nraise ImportError"
    write(desk.folder / "run", {"argparse.py": mark, "msvcrt.py": mark})
    monkeypatch.chdir("run")
    subprocess.run([sys.executable, "-m", "faircfl", "status", "."], capture_output=True)
    with pytest.raises(UserError, match="workers would import: argparse, msvcrt"):
        faircfl.resume(".")
    assert desk.imported == []


@pytest.mark.parametrize("format_", ["format-1", "format-2"])
def test_a_released_formats_plug_in_runs_once_it_is_named(format_, desk):
    shutil.copytree(FIXTURES / format_ / "table/interrupted", "run")
    data = f"data.path={FIXTURES / format_ / 'table/visits.csv'}"
    edit_config(plugin_path=[str(desk.folder / "code")])
    edit(
        "run/run.json",
        lambda run: run["config"].update(strategy={"name": "mine", "_target_": "mine.Selector"}),
    )
    assert main(["resume", "run", data]) == 2
    assert desk.imported == []
    assert main(["resume", "run", data, "--code", "code"]) == 0
    assert "strategy was not recorded before" in str(status("run")["notes"])
    desk.restart()
    assert main(["resume", "run", data]) == 0


def test_a_sweep_goes_on_where_it_was_planned_and_elsewhere_only_with_its_code(desk):
    desk.plan_sweep(OWN_METHOD)
    shutil.copytree("sweep", "sent")
    assert main(["resume", "sweep"]) == 0
    desk.restart()
    assert faircfl.load_model(next(Path("sweep").glob("run-*"))).predict(desk.data)
    desk.restart()
    desk.go_elsewhere()
    assert (main(["resume", "sent"]), main(["resume", "sweep"])) == (2, 0)
    assert desk.imported == []
    assert main(["resume", "sent", "--code", "code/mine.py"]) == 0


def test_repeating_a_sweep_neither_runs_nor_signs_what_its_folder_names(desk):
    faircfl.sweep(desk.overrides(OWN_METHOD, ONE_JOB, "output=sweep"))
    desk.plan_sweep(OWN_METHOD, "seed=1")
    desk.go_elsewhere()
    desk.plan_sweep("method._target_=other.Method")
    with pytest.raises(UserError, match=r"mine\.Method"):
        resume_sweep(Path("sweep"))
    save(table_of("abc", [1, 2]), Path(desk.data))  # so the earlier run must compare it
    with pytest.raises(UserError, match=r"(?s)mine\.Method.*choose another output"):
        faircfl.sweep(desk.overrides(ONE_JOB, "output=sweep"))
    assert desk.imported == []
    faircfl.sweep(desk.overrides(OWN_METHOD, ONE_JOB, "output=sweep"))


def test_a_sweeps_launcher_is_code_too(desk, capsys):
    desk.plan_sweep("hydra.launcher.verbose=0")
    shutil.copytree("sweep", "own")
    sys.path.append(str(desk.folder / "code"))
    launcher = ["hydra.launcher._target_=other.Method"]
    edit("sweep/sweep.json", lambda sweep: sweep.update(launcher=launcher))
    assert main(["resume", "sweep"]) == 2
    assert launcher[0] in capsys.readouterr().err and desk.imported == []
    assert (main(["resume", "sweep", ONE_JOB]), main(["resume", "own"])) == (0, 0)


def test_a_sweep_cannot_plan_a_run_outside_its_folder(desk):
    desk.plan_sweep()
    edit("sweep/sweep.json", lambda it: it.update(runs={"../out": it["runs"].popitem()[1]}))
    assert main(["resume", "sweep"]) == 2
    assert not Path("out").exists()


def test_without_a_place_for_the_key_a_run_works_and_says_what_it_needs_later(desk, monkeypatch):
    monkeypatch.setenv("FAIRCFL_STATE", str(Path(desk.data, "below a file")))
    done = faircfl.run(desk.overrides(OWN_METHOD), output="run", quiet=True)
    assert "FAIRCFL_STATE" in " ".join(done.config.notices)
    assert faircfl.load_model("run").predict(desk.data)
    desk.restart()
    with pytest.raises(UserError, match="names code"):
        faircfl.load_model("run")


def test_the_key_is_made_once_in_the_users_real_home(desk, monkeypatch):
    for name in ("FAIRCFL_STATE", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("FAIRCFL_USER_HOME", str(desk.folder))  # as under Ray, which has its own
    with ThreadPoolExecutor(8) as threads:
        [signature] = set(threads.map(signatures.sign, ["claims"] * 8))
    [key] = Path(".local/state/faircfl").iterdir()
    assert signatures.is_signed("claims", signature)
    if os.name == "posix":
        key.chmod(0o644)
        assert not signatures.is_signed("claims", signature)


def test_no_key_is_taken_from_the_current_folder(desk, monkeypatch):
    signature = signatures.sign("claims")
    monkeypatch.setenv("FAIRCFL_STATE", "first-machine")
    assert not signatures.is_signed("claims", signature)


@pytest.mark.slow
def test_a_run_that_a_ray_worker_made_is_the_users_own(desk):
    lines = desk.overrides(OWN_METHOD, "output=sweep", "hydra/launcher=ray")
    [folder] = faircfl.sweep(lines).finished
    desk.restart()
    assert faircfl.load_model(folder).predict(desk.data)
