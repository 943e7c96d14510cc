import shutil

import numpy as np
import pytest
from PIL import Image

from continual.data import sites
from continual.data.digits import Digits
from continual.data.export import write_sites
from continual.data.parts import SPLITS
from continual.data.sites import Sites
from continual.data.types import Scaling
from faircfl.config.schema import Scenario
from faircfl.core.errors import UserError

SCENARIO = Scenario()


def write(file, labels, header="v,label"):
    file.parent.mkdir(parents=True, exist_ok=True)
    rows = (f"{i * i + 2},{label}\n" for label in labels for i in range(10))
    file.write_text(header + "\n" + "".join(rows))


def logged(tasks):
    return [[part.logged_as for part in task] for task in tasks]


def content(tasks):
    return [[part.raw(split).tolist() for split in SPLITS] for task in tasks for part in task]


def test_a_site_alone_gets_what_it_gets_in_simulation(tmp_path):
    for name in ("north", "south"):
        write(tmp_path / "all" / name / "week10.csv", "bc")
        write(tmp_path / "all" / name / "week9.csv", "ab")
    shutil.copytree(tmp_path / "all" / "north", tmp_path / "elsewhere")
    together = Sites(path=str(tmp_path / "all")).streams(SCENARIO, 0)
    alone, reseeded = (Sites().site("north", tmp_path / "elsewhere", SCENARIO, s) for s in (0, 1))
    assert (together.clients, together.class_count) == (("north", "south"), 3)
    assert logged(alone.tasks("north")) == [["a", "b"], ["b@week10", "c"]]
    assert content(alone.tasks("north")) == content(together.tasks("north"))
    assert content(alone.tasks("north")) != content(reseeded.tasks("north"))
    assert content(together.tasks("north")) != content(together.tasks("south"))
    assert len({p.key("test") for c in together.clients for t in together.tasks(c) for p in t}) == 8
    assert "north/week9.csv: Numbers, standardised: v." in together.notes


def test_new_data_starts_a_task_and_files_are_parsed_once(tmp_path, monkeypatch):
    parsed, read = [], sites.read_cells
    monkeypatch.setattr(
        sites, "read_cells", lambda f, *rest: parsed.append(f.name) or read(f, *rest)
    )
    streams = Sites().site("s", tmp_path, SCENARIO, 0)
    with pytest.raises(UserError, match="no task yet"):
        _ = streams.spec
    write(tmp_path / "1.csv", "a")
    for name in (".hidden", "~$2.xlsx", "2.csv.part", "2.tmp"):
        (tmp_path / name).touch()
    assert (len(streams.tasks("s")), parsed) == (1, [])
    assert logged(streams.tasks("s")) == [["a"]]
    write(tmp_path / "2.csv", "b")
    before = streams.tasks("s")[-1][0].key("test")
    write(tmp_path / "2.csv", "bc")
    assert logged(streams.tasks("s")[1:]) == [["b", "c"]]
    assert streams.tasks("s")[1][0].key("test") != before
    assert parsed == ["1.csv", "2.csv", "2.csv"]


def test_the_first_task_decides_the_columns(tmp_path):
    write(tmp_path / "1.csv", "a")
    (tmp_path / "2.csv").write_text("label,V\nb,1\n")
    write(tmp_path / "3.csv", "c", header="w,label")
    tasks = Sites().site("s", tmp_path, SCENARIO, 0).tasks("s")
    assert tasks[1][0].inputs("train", Scaling((5.0,), (2.0,))).tolist() == [[-2]]
    with pytest.raises(UserError, match=r"3\.csv.*New: w\. Missing: v"):
        tasks[2]


def test_sites_that_disagree_are_named(tmp_path):
    write(tmp_path / "a" / "1.csv", "x")
    (tmp_path / "b").mkdir()
    (tmp_path / "b" / "1.csv").write_text("v,label\n1,x\n")
    with pytest.raises(UserError, match="'b' differs from that of 'a': v holds only 0 and 1"):
        _ = Sites(path=str(tmp_path)).streams(SCENARIO, 0).spec
    assert Sites(path=str(tmp_path), numeric=("v",)).streams(SCENARIO, 0).spec.scaled == (0,)


def test_text_lines_and_unknown_entries(tmp_path):
    (tmp_path / "1.txt").write_text("so glad;joy\nwhy;anger\n")
    (tmp_path / "2.pdf").touch()
    streams = Sites(length=5).site("s", tmp_path, SCENARIO, 0)
    assert (streams.spec.shape, logged(streams.tasks("s")[:1])) == ((5,), [["anger", "joy"]])
    with pytest.raises(UserError, match=r"2\.pdf is not a task"):
        streams.tasks("s")[1]


def test_image_folders_and_arrays_must_have_one_shape(tmp_path):
    (tmp_path / "1" / "cat").mkdir(parents=True)
    Image.new("RGB", (5, 5)).save(tmp_path / "1" / "cat" / "a.png")
    np.savez(tmp_path / "2.npz", x=np.zeros((1, 6, 6), np.uint8), y=["cat"])
    with pytest.raises(UserError, match=r"\(1, 6, 6\), not image samples of shape \(3, 32, 32\)"):
        Sites().site("s", tmp_path, SCENARIO, 0).tasks("s")[1]
    tasks = Sites(size=8, grey=True).site("s", tmp_path, SCENARIO, 0).tasks("s")
    assert logged(tasks) == [["cat"], ["cat@2"]]


@pytest.mark.parametrize(("kind", "rounding"), [("class", 0), ("domain", 1.001 / 255)])
def test_exported_streams_read_back(tmp_path, kind, rounding):
    simulated = Digits().streams(Scenario(kind=kind), 0)
    write_sites(simulated, tmp_path)
    read = Sites(path=str(tmp_path)).streams(SCENARIO, 7)
    assert (read.spec, read.clients) == (simulated.spec, simulated.clients)
    for client in read.clients:
        flat = (
            [part for task in each.tasks(client) for part in task] for each in (read, simulated)
        )
        for found, expected in zip(*flat, strict=True):
            assert (found.label, found.logged_as) == (expected.label, expected.logged_as)
            for split in SPLITS:
                inputs = (part.inputs(split, Scaling()) for part in (found, expected))
                np.testing.assert_allclose(*inputs, rtol=0, atol=rounding)
    with pytest.raises(UserError, match="already holds data"):
        write_sites(simulated, tmp_path)
