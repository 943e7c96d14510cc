"""In a researcher's own folder, among files that have the names of our packages."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import SMALL, outcome, records, run, status, stop_at, write

import faircfl
from faircfl.cli import main
from faircfl.core.places import PACKAGES

FIRST = """\
    from dataclasses import dataclass
    from faircfl import Pick, Selector

    @dataclass(frozen=True)
    class First(Selector):
        def select(self, context, state):
            return [Pick(c.name, __name__) for c in context.candidates[: context.count]], state
"""
THEIRS = {f"{name}.py": "raise SystemExit('the wrong module was loaded')" for name in PACKAGES}
QUICK = [*SMALL, "method=ridge", "method.features=16"]
PROGRAMS = {
    "command": [str(Path(sys.executable).with_name("faircfl"))],
    "module": [sys.executable, "-m", "faircfl"],
}


def call(command, folder):
    plain = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(command, cwd=folder, env=plain, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("program", "more"),
    [
        pytest.param("command", [], marks=pytest.mark.slow),
        ("module", []),
        pytest.param("module", ["-m", "seed=0,1"], marks=pytest.mark.slow),
        pytest.param("command", ["engine=ray"], marks=pytest.mark.slow),
        pytest.param("command", ["-m", "hydra/launcher=ray"], marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_the_command_runs_plugins_from_a_conf_package_among_files_with_our_names(
    program, more, tmp_path
):
    files = {
        "conf/__init__.py": "WIDTH = 8",
        "conf/selectors.py": FIRST,
        "conf/strategy/first.yaml": "_target_: conf.selectors.First",
        "conf/model/thin.yaml": "_target_: nets.Thin",
        "conf/config.yaml": "defaults: [{strategy: first}, {model: thin}]\nmethod: fedavg",
        "nets.py": """\
            from dataclasses import dataclass
            from conf import WIDTH
            from faircfl import Count, Mlp

            @dataclass(frozen=True)
            class Thin(Mlp):
                width: Count = WIDTH
        """,
    }
    write(tmp_path, files | THEIRS)
    words = ["run", "--config-dir", "conf", *SMALL, "method.local_steps=1", "output=out", *more]
    done = call([*PROGRAMS[program], *words], tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    folder = next(tmp_path.rglob("run.json")).parent
    assert records(folder)[-1]["picks"][0] == {"client": "client-0", "reason": "conf.selectors"}
    assert outcome(folder)[1]["head.bias"] and records(folder)[-1]["failures"] == []
    assert json.loads((folder / "run.json").read_text())["config"]["model"]["width"] == 8


@pytest.mark.parametrize("name", ["client_app.py", "fairness.py", "strategies/__init__.py"])
def test_a_script_beside_a_file_that_hides_ours_is_told_the_file_and_the_fix(name, tmp_path):
    script = """\
        import faircfl
        try:
            faircfl.run()
        except faircfl.UserError as error:
            print(error)
    """
    write(tmp_path, {"train.py": script, name: "raise SystemExit('the wrong module was loaded')"})
    [line] = call([sys.executable, "train.py"], tmp_path).stdout.splitlines()
    assert line.startswith(str(tmp_path / name)) and "rename it" in line


@pytest.mark.parametrize(
    ("module", "said"), [("fairness", "faircfl's own package"), ("json", "an installed module")]
)
def test_a_plugin_in_a_file_whose_name_is_taken_is_told_so(module, said, project, capsys):
    write(project, {f"{module}.py": FIRST, "my/strategy/first.yaml": f"_target_: {module}.First"})
    assert main(["run", "--config-dir", "my", "strategy=first"]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert str(project / f"{module}.py") in line and said in line and "rename it" in line


def test_plugins_beside_the_config_folder_are_found_again_from_anywhere(project, monkeypatch):
    write(project, {"study/pick.py": FIRST, "study/my/strategy/first.yaml": "_target_: pick.First"})
    clean = list(sys.path)
    with pytest.raises(KeyboardInterrupt, match="faircfl resume"):
        run("run", "strategy=first", base=QUICK, config_dir="study/my", callbacks=[stop_at(1)])

    def forget():
        sys.path[:] = clean
        sys.modules.pop("pick", None)

    forget()
    Path("study").rename("moved")
    assert main(["resume", "run"]) == 2
    forget()
    assert main(["resume", "run", "plugin_path=[moved]"]) == 0
    Path("moved").rename("study")
    forget()
    assert {record["picks"][0]["reason"] for record in records("run")} == {"pick"}
    with pytest.raises(KeyboardInterrupt):
        run("two", "strategy=first", base=QUICK, config_dir="study/my", callbacks=[stop_at(1)])
    forget()
    monkeypatch.chdir(project / "run")
    assert main(["resume", "../two"]) == 0


def test_another_projects_module_of_the_same_name_is_never_run_instead(project):
    for name in "ab":
        write(project / name, {"pick.py": FIRST, "my/strategy/first.yaml": "_target_: pick.First"})
    run("one", "strategy=first", base=QUICK, config_dir="a/my")
    with pytest.raises(faircfl.UserError, match=r"is .*b.pick\.py, but Python has .*a.pick\.py"):
        run("two", "strategy=first", base=QUICK, config_dir="b/my")


@pytest.mark.slow
def test_inside_a_hydra_app_whose_state_it_leaves_alone(tmp_path):
    app = """\
        import hydra
        from hydra.core.hydra_config import HydraConfig

        import faircfl

        @hydra.main("conf", "config", version_base="1.3")
        def main(config):
            faircfl.run(config.federation, output="one", quiet=True)
            short = ["scenario.tasks=1", "scenario.rounds_per_task=1", "control=majority"]
            faircfl.sweep([*short, "output=many"])
            again = hydra.compose("config", ["method=theirs"])
            print(HydraConfig.get().job.name, HydraConfig.get().overrides.task, again.method)

        main()
    """
    config = """\
        method: not a group here
        federation:
          seed: 0
          method: {name: ridge, features: 16}
          scenario: {tasks: 2, rounds_per_task: "${..seed}"}
    """
    write(tmp_path, {"app.py": app, "conf/config.yaml": config, "conf/__init__.py": ""})
    done = call([sys.executable, "app.py", "federation.seed=2"], tmp_path)
    assert done.stdout.splitlines()[-1] == "app ['federation.seed=2'] theirs", done.stderr
    assert "Warning" not in done.stderr
    same = run(tmp_path / "same", "seed=2", base=QUICK)
    assert outcome(tmp_path / "one") == outcome(same.folder)
    assert status(next(tmp_path.glob("many/control*")))["state"] == "finished"


def test_a_metric_in_the_current_folder_is_found(project, capsys):
    metric = "import faircfl\n@faircfl.final_metric('Seven')\ndef seven(audit): return 7"
    write(project, {"measures.py": metric})
    run("run", base=QUICK)
    assert main(["audit", "run", "--json", "--metric", "measures.seven"]) == 0
    assert json.loads(capsys.readouterr().out)["seven"] == 7
    seven = sys.modules["measures"].seven
    assert faircfl.run(QUICK, metrics=[seven], quiet=True).figures["seven"] == 7
