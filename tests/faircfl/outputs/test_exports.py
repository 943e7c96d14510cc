"""What an export holds, what it may replace, and what a withdrawal says of it."""

import json
import shutil
import sys
from importlib import import_module
from types import SimpleNamespace

import pytest
from clinics import contents
from disk_faults import attempts, each_fault, needs_fork
from modes import open_paths, open_to_all
from support import write

import faircfl
from faircfl.cli import main
from faircfl.inference.export_folder import exports_before
from faircfl.outputs import replacing

pytest.importorskip("onnxscript", reason="needs the export extra")
exporting = import_module("faircfl.inference.export")


def files_of(folder):
    return {path.name: content for path, content in contents(folder).items()}


@pytest.fixture(scope="module")
def exports(original, tmp_path_factory):
    """A run that has lost the site c, and the files of its exports from before and after that."""
    folder = shutil.copytree(original, tmp_path_factory.mktemp("withdrawn") / "run")
    old = files_of(faircfl.export(folder, personal=True))
    faircfl.withdraw(folder, "c")
    assert main(["export", str(folder)]) == 0
    new = files_of(folder / "export")
    shutil.rmtree(folder / "export")
    return SimpleNamespace(run=folder, old=old, new=new)


@pytest.fixture
def export_as(monkeypatch):
    """Export these files in place of a new conversion, which takes seconds."""

    def export(files, *arguments):
        monkeypatch.setattr(exporting, "_contents", lambda run, owners: files)
        return faircfl.export(*arguments)

    return export


def test_personal_models_are_exported_only_on_request(exports):
    import onnx

    for files, inputs, words in [
        (exports.old, ["x", "client"], "the shared model, and the personal models of a, b, c."),
        (exports.new, ["x"], "the shared model, and no client's personal model."),
    ]:
        assert [
            each.name for each in onnx.load_from_string(files["model.onnx"]).graph.input
        ] == inputs
        assert ("client" in json.loads(files["inputs.json"])) == ("client" in inputs)
        assert words in files["MODEL_CARD.md"].decode()


@needs_fork
@each_fault
@pytest.mark.parametrize(
    "swaps",
    [True, pytest.param(False, marks=pytest.mark.slow)],
    ids=["as on Linux", "as elsewhere"],
)
def test_any_fault_leaves_the_old_export_or_the_new(
    fault, swaps, exports, export_as, tmp_path, monkeypatch
):
    if not swaps:
        monkeypatch.setattr(replacing, "_exchange", lambda first, second: False)
    # Each attempt is a new process, which would otherwise read the run again.
    run = exporting.FinishedRun(exports.run, portable=True)
    monkeypatch.setattr(exporting, "FinishedRun", lambda *_, **__: run)
    old = {**exports.old, ".DS_Store": b""}  # a file that the new export does not overwrite
    target, found = export_as(old, exports.run, tmp_path / "out"), []
    for _ in attempts(lambda: export_as(exports.new, exports.run, target), fault):
        if target.exists():
            found.append(files_of(target))
        else:
            assert fault == "kill" and not (swaps and sys.platform == "linux")
            assert old in map(files_of, tmp_path.iterdir())
        holders = {file.parent for file in contents(tmp_path) if file.name == "model.onnx"}
        stale = {each for each in holders if files_of(each)["model.onnx"] == old["model.onnx"]}
        assert stale <= set(exports_before(exports.run, run.id, run.number))
        assert open_paths(tmp_path) == []
        export_as(old, exports.run, target)
        assert list(tmp_path.iterdir()) == [target]
    assert all(files in (old, exports.new) for files in found)
    assert found.count(old) > 15 and found.count(exports.new) > 5
    assert files_of(target) == exports.new


def test_an_export_is_private_and_goes_where_a_link_leads(exports, export_as, tmp_path):
    (real := tmp_path / "real").mkdir()
    (link := tmp_path / "link").symlink_to(real)
    for files in (exports.old, exports.new):
        open_to_all(real)
        export_as(files, exports.run, link)
        assert link.is_symlink() and files_of(real) == files and open_paths(real) == []


def test_an_export_replaces_no_file_of_the_users(exports, export_as, tmp_path, monkeypatch):
    export_as(exports.old, exports.run, tmp_path / "used")
    write(tmp_path, {"used/OUT.csv": "1", "alike/inputs.json": '{"x": 1}', "file": "mine"})
    (tmp_path / "current").mkdir()
    monkeypatch.chdir(tmp_path / "current")
    before = contents(tmp_path)
    for output, cause in {
        tmp_path / "used": "not an export's: OUT.csv",
        tmp_path / "alike": "not an export's: inputs.json",
        tmp_path / "file": "is a file",
        ".": "current folder",
        exports.run: "not an export's",
        exports.run / "samples": "belongs to the run",
    }.items():
        with pytest.raises(faircfl.UserError, match=cause):
            export_as(exports.new, exports.run, output)
    assert contents(tmp_path) == before


def test_a_withdrawal_lists_the_exports_that_hold_the_site(
    exports, export_as, trained, tmp_path, capsys
):
    def with_source(**source):
        inputs = {**json.loads(exports.old["inputs.json"]), **source}
        return {**exports.old, "inputs.json": json.dumps(inputs).encode()}

    far = export_as(exports.old, trained, tmp_path / "far")
    near = export_as(with_source(source={}), trained)  # an older release's names no model
    shutil.rmtree(export_as(exports.old, trained, tmp_path / "deleted"))
    export_as(with_source(source={"run": "another", "model": 1}), trained, tmp_path / "reused")
    assert main(["withdraw", str(trained), "c", "--purge"]) == 0
    assert f"or delete them:\n  {far}\n  {near}\nWhat stays" in capsys.readouterr().out
    assert files_of(far) == exports.old
    export_as(exports.new, trained, far)
    assert faircfl.withdraw(trained, "c").exports == [near]
