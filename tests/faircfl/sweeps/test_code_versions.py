"""A run records a digest of its plug-ins, and two versions are never pooled."""

import importlib
import shutil
import sys
import textwrap
from pathlib import Path

import pytest
from support import SMALL, config_of, run, status, stop_at, write

import faircfl
from faircfl.cli import main
from faircfl.config.digests import code_digests
from faircfl.sweeps import job
from faircfl.sweeps.sweep import run_planned

PLUGIN = """\
    from dataclasses import dataclass

    import faircfl
    from bases import Base

    @dataclass(frozen=True)
    class Mine(Base):
        def select(self, context, state):
            from tools.order import first

            return [faircfl.Pick(c.name, "") for c in first(context)], state
"""
FILES = {
    "mine.py": PLUGIN,
    "bases.py": "import faircfl\nclass Base(faircfl.Selector): pass\n",
    "tools/__init__.py": "",
    "tools/order.py": "from . import limits\ndef first(c): return c.candidates[: limits.MOST]\n",
    "tools/limits.py": "MOST = 3\n",
    "measures.py": "import faircfl\n@faircfl.final_metric('Own')\ndef own(audit): return 1\n",
    "unused.py": "",
}
MINE = ["strategy=random", "strategy._target_=mine.Mine"]
QUICK = [*SMALL, "method=ridge", "method.features=16", *MINE]
SWEEP = [*QUICK, "hydra.launcher.n_jobs=1", "output=sweep"]
SCRIPT = """\
    import faircfl
    import tools.limits

    SCALE, SEEDS, DIARY = 2, (0, 1), []

    def scaled(value):
        return SCALE * value

    class Base(faircfl.Selector):
        @property
        def most(self):
            return scaled(tools.limits.MOST)

    class Mine(Base):
        reason = "because"

        def select(self, context, state):
            DIARY.append(context)
            first = context.candidates[: self.most]
            return [faircfl.Pick(c.name, self.reason) for c in first], state
"""


@pytest.fixture(autouse=True)
def files(project, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # an edit within a second would be missed
    monkeypatch.setattr("faircfl.sweeps.sweep.write_report", str)  # which takes seconds
    write(project, FILES)


def restart():
    for name in ("mine", "bases", "measures", "tools", "tools.order", "tools.limits"):
        sys.modules.pop(name, None)


def append(file, line="EDITED = True"):
    Path(file).write_text(f"{Path(file).read_text()}\n{line}\n")
    restart()


def digests():
    return code_digests(config_of([*MINE, "metrics=[measures.own]"]))


def rows(folder):
    """Return the seeds of each row of a report."""
    return sorted(faircfl.load_study(folder).runs.groupby(["setting", "group"])["seed"].agg(list))


@pytest.mark.parametrize("file", sorted(FILES))
def test_a_digest_follows_the_plug_in_and_its_helpers_and_nothing_else(file):
    before = digests()
    append(file, "# Only a comment.")
    assert digests() == before
    append(file)
    changed = {part for part, digest in digests().items() if digest != before[part]}
    assert changed == {"measures.py": {"metrics.own"}, "unused.py": set()}.get(file, {"strategy"})


def test_a_digest_is_the_same_in_another_folder_and_built_in_parts_have_none(project, monkeypatch):
    path, before = list(sys.path), digests()
    write(project / "moved", FILES)
    restart()
    sys.path[:] = path
    monkeypatch.chdir("moved")
    assert digests() == before and "moved" in sys.modules["mine"].__file__
    assert code_digests(config_of(objects={"method": faircfl.Ridge()})) == {}


def test_a_digest_is_of_the_code_that_the_process_has_loaded():
    before = digests()
    Path("bases.py").write_text(FILES["bases.py"] + "EDITED = True")
    assert digests() == before
    importlib.reload(sys.modules["bases"])
    assert digests() != before


def test_of_a_notebook_only_what_the_class_uses_counts(project):
    def digest(old="", new=""):
        cell = {"__name__": "__main__"}
        exec(textwrap.dedent(SCRIPT).replace(old, new), cell)
        return code_digests(config_of(objects={"strategy": cell["Mine"]()}))["strategy"]

    sys.path.append(str(project))
    before = digest()
    for same in (("(0, 1)", "(5,)"), ("[]", "[1]"), ("import faircfl", "\n\nimport faircfl")):
        assert digest(*same) == before
    for other in (
        ("= 2,", "= 3,"),
        ("* value", "+ value"),
        ("because", "so"),
        ("c.name", "c.task"),
    ):
        assert digest(*other) != before
    append("tools/limits.py")
    assert digest() != before


def test_an_edit_and_a_new_seed_run_the_sweep_again_and_going_back_reuses_the_old_runs(capsys):
    old = faircfl.sweep([*SWEEP, "seed=0"]).finished
    append("tools/limits.py")
    new = faircfl.sweep([*SWEEP, "seed=0,1"]).finished
    assert "ran other code" in capsys.readouterr().out
    assert len({*old, *new}) == 3 and rows("sweep") == [[0], [0, 1]]
    assert faircfl.sweep([*SWEEP, "seed=0,1"]).finished == new
    write(Path(), FILES)
    restart()
    assert faircfl.sweep([*SWEEP, "seed=0"]).finished == old


def test_a_run_that_went_on_with_other_code_says_so_and_stands_alone(capsys):
    [pure, cut] = faircfl.sweep([*SWEEP, "seed=0,1"]).finished
    shutil.rmtree(cut)
    with pytest.raises(KeyboardInterrupt):
        run(cut, "seed=1", base=QUICK, callbacks=[stop_at(2)])
    append("mine.py")
    assert main(["resume", str(cut)]) == 0
    said = "code of this run's strategy changed after round 2"
    assert said in capsys.readouterr().out
    run("sweep/new", "seed=2", base=QUICK)
    assert rows("sweep") == [[0], [1], [2]]
    assert said in str(faircfl.load_study(cut).members[0].results.warnings)
    write(Path(), FILES)
    restart()
    again = faircfl.sweep([*SWEEP, "seed=0,1"]).finished
    assert pure in again and cut not in again


def test_code_that_committed_no_round_leaves_no_trace():
    with pytest.raises(KeyboardInterrupt):
        run("runs/cut", base=QUICK, callbacks=[stop_at(2)])
    append("tools/limits.py", "MOST = 'not a number'")
    with pytest.raises(Exception, match="slice"):
        faircfl.resume("runs/cut", quiet=True)
    write(Path(), FILES)
    restart()
    faircfl.resume("runs/cut", quiet=True)
    run("runs/whole", "seed=1", base=QUICK)
    assert rows("runs") == [[0, 1]] and "code" not in str(status("runs/cut")["notes"])


def test_a_metric_parts_runs_only_where_its_versions_differ():
    run("runs/none", base=QUICK)
    run("runs/old", "seed=1", "metrics=[measures.own]", base=QUICK)
    assert rows("runs") == [[0, 1]]
    append("measures.py")
    run("runs/new", "seed=2", "metrics=[measures.own]", base=QUICK)
    assert rows("runs") == [[0], [1], [2]]


def test_an_edit_while_a_sweep_is_under_way_fails_the_runs_that_would_get_it(monkeypatch):
    def edit_first(*arguments):
        append("mine.py")
        return run_planned(*arguments)

    monkeypatch.setattr("faircfl.sweeps.sweep.run_planned", edit_first)
    assert list(faircfl.sweep(SWEEP).failures.values()) == [job.CODE_CHANGED]
