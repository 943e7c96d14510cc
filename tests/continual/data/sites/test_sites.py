import gzip
import itertools
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from continual.data.export import write_sites
from continual.data.public.digits import Digits
from continual.data.readers.table import Table
from continual.data.scenario.parts import SPLITS
from continual.data.schema.file import read_schema
from continual.data.schema.layout import Layout
from continual.data.sites.source import Sites
from continual.data.tables.rules import TableRules, reading_tables
from continual.data.types import Scaling
from faircfl.commands.schema import drafted_text
from faircfl.config.schema import Scenario
from faircfl.core.errors import UserError

SCENARIO = Scenario()


def write(file, labels, header="v,label"):
    file.parent.mkdir(parents=True, exist_ok=True)
    rows = (f"{i * i % 23 + 2},{label}\n" for label in labels for i in range(10))
    file.write_text(header + "\n" + "".join(rows))


def real_site(name, folder, seed=0, drafted_from=None, **options):
    """A site's streams, with a schema drafted from its own tables unless others are given."""
    text = drafted_text([drafted_from or folder], Table(**options))
    with tempfile.TemporaryDirectory() as elsewhere:
        Path(elsewhere, "schema.yaml").write_text(text)
        layout = Layout.first(read_schema(Path(elsewhere, "schema.yaml")), may_grow=True)
    with reading_tables(TableRules(layout)):
        return Sites(**options).site(name, folder, seed)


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
    alone, reseeded = (real_site("north", tmp_path / "elsewhere", s) for s in (0, 1))
    assert (together.clients, together.class_count) == (("north", "south"), 3)
    assert logged(alone.tasks("north")) == [["a", "b"], ["b@week10", "c"]]
    assert content(alone.tasks("north")) == content(together.tasks("north"))
    assert content(alone.tasks("north")) != content(reseeded.tasks("north"))
    assert len({p.key("test") for c in together.clients for t in together.tasks(c) for p in t}) == 8
    assert "north/week9.csv: Numbers: v." in map(str, together.notes)


def test_new_data_starts_a_task_and_files_are_parsed_once(tmp_path, caplog):
    def add(name, labels):
        """The site warns of the rows without a label each time that it parses the file."""
        write(folder / name, [*labels, ""])

    def parsed():
        return [message.partition(":")[0].removeprefix("s/") for message in caplog.messages]

    write(tmp_path / "sample.csv", "abc")
    (folder := tmp_path / "s").mkdir()
    streams = real_site("s", folder, drafted_from=tmp_path / "sample.csv")
    with pytest.raises(UserError, match="no task yet"):
        _ = streams.spec
    add("1.csv", "a")
    for name in (".hidden", "~$2.xlsx", "2.csv.part", "2.tmp"):
        (folder / name).touch()
    assert (len(streams.tasks("s")), parsed()) == (1, [])
    assert logged(streams.tasks("s")) == [["a"]]
    add("2.csv", "b")
    before = streams.tasks("s")[-1][0].key("test")
    add("2.csv", "bc")
    assert logged(streams.tasks("s")[1:]) == [["b", "c"]]
    assert streams.tasks("s")[1][0].key("test") != before
    assert parsed() == ["1.csv", "2.csv", "2.csv"]


def test_the_schema_decides_the_columns(tmp_path):
    write(tmp_path / "1.csv", "ab")
    (tmp_path / "2.csv").write_text("label,V\nb,1\n")
    write(tmp_path / "3.csv", "a", header="w,label")
    tasks = real_site("s", tmp_path, drafted_from=tmp_path / "1.csv").tasks("s")
    assert tasks[1][0].raw("train").tolist() == [[1]]
    with pytest.raises(UserError, match=r"3\.csv.*New: w\. Missing: v"):
        tasks[2]


def test_a_real_site_refuses_a_table_without_a_schema(tmp_path):
    write(tmp_path / "1.csv", "ab")
    with pytest.raises(UserError, match=r"describes no columns\. Draft one with `faircfl schema"):
        _ = Sites().site("s", tmp_path, 0).spec


def test_a_count_that_is_only_0_and_1_at_one_site_is_a_number_at_all(tmp_path):
    write(tmp_path / "b" / "1.csv", "x")
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "1.csv").write_text("v,label\n1,x\n0,x\n")
    streams = Sites(path=str(tmp_path)).streams(SCENARIO, 0)
    assert streams.spec.table.schema.columns["v"].kind == "number"


def test_text_lines_and_unknown_entries(tmp_path):
    (tmp_path / "1.txt").write_text("so glad;joy\nwhy;anger\n")
    (tmp_path / "2.pdf").touch()
    streams = Sites(length=5).site("s", tmp_path, 0)
    assert (streams.spec.shape, logged(streams.tasks("s")[:1])) == ((5,), [["anger", "joy"]])
    with pytest.raises(UserError, match=r"2\.pdf is not a task"):
        streams.tasks("s")[1]


def test_image_folders_and_arrays_must_have_one_shape(tmp_path):
    (tmp_path / "1" / "cat").mkdir(parents=True)
    Image.new("RGB", (5, 5)).save(tmp_path / "1" / "cat" / "a.png")
    np.savez(tmp_path / "2.npz", x=np.zeros((1, 6, 6), np.uint8), y=["cat"])
    with pytest.raises(UserError, match=r"\(1, 6, 6\), not image samples of shape \(3, 32, 32\)"):
        Sites().site("s", tmp_path, 0).tasks("s")[1]
    tasks = Sites(size=8, grey=True).site("s", tmp_path, 0).tasks("s")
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


def federation(root, change=lambda site, month, frame: frame):
    """Three sites with two months each. `change` may alter any of the tables."""
    generator = np.random.default_rng(0)
    for site, month in itertools.product(("city", "rural", "town"), (1, 2)):
        frame = pd.DataFrame({"pulse": generator.normal(80, 12, 40), "label": ["none", "ill"] * 20})
        frame = frame.assign(
            month=month * 5, change=generator.normal(0, 1, 40), sex=["f", "m"] * 20
        )
        (root / site).mkdir(exist_ok=True)
        change(site, month, frame).to_csv(root / site / f"{month}.csv", index=False)


def in_town(alter, when=2):
    return lambda site, month, frame: alter(frame) if (site, month) == ("town", when) else frame


def checked(root, **options):
    """The streams, once read as a run reads them before it starts."""
    streams = Sites(path=str(root), **options).streams(SCENARIO, 0)
    assert streams.class_count and streams.spec
    return streams


def warnings_of(streams):
    return [note.text for note in streams.notes if note.is_warning]


def test_a_month_in_which_every_outcome_is_none_is_a_task(tmp_path):
    federation(tmp_path, in_town(lambda frame: frame.assign(label="none")))
    streams = checked(tmp_path)
    assert logged(streams.tasks("town")) == [["ill", "none"], ["none@2"]]
    assert warnings_of(streams) == []


@pytest.mark.parametrize(("column", "name"), [("label", "Ill"), ("sex", "F")])
@pytest.mark.parametrize("whole_site", [False, True])
def test_spellings_must_agree_between_months_and_sites(tmp_path, column, name, whole_site):
    def respell(site, month, frame):
        is_odd = site == "town" and (whole_site or month == 2)
        return frame.replace({column: {name.lower(): name}}) if is_odd else frame

    federation(tmp_path, respell)
    with pytest.raises(UserError, match=rf"town/.\.csv: the .* '{name}' looks like .* city/1\.csv"):
        checked(tmp_path, group="sex")
    assert checked(tmp_path, group="sex", exact_names=True).class_count == 2 + (column == "label")
    if not whole_site:
        tasks = real_site("town", tmp_path / "town", group="sex").tasks("town")
        with pytest.raises(UserError, match="looks like"):
            tasks[1]


@pytest.mark.parametrize(
    ("ignore", "note"),
    [
        ((), "Warning: town/2.csv: Left out, as the run's schema began without them: lactate."),
        (("lactate",), "town/2.csv: Left out by data.ignore: lactate."),
    ],
)
def test_a_new_column_is_left_out_with_a_note(tmp_path, ignore, note):
    federation(tmp_path)
    before = content(checked(tmp_path).tasks("town"))
    federation(tmp_path, in_town(lambda frame: frame.assign(lactate=1.5)))
    streams = checked(tmp_path, ignore=ignore)
    assert content(streams.tasks("town")) == before
    assert note in map(str, streams.notes)


def test_a_column_that_some_entries_lack_can_be_ignored_but_a_typo_cannot(tmp_path):
    federation(tmp_path, in_town(lambda frame: frame.assign(lactate=1.5), when=1))
    with pytest.raises(UserError, match=r"Missing: lactate.* 'data.ignore=\[sex,lactate\]'$"):
        checked(tmp_path, ignore=("sex",))
    assert checked(tmp_path, ignore=("sex", "lactate")).spec.columns == ("change", "month", "pulse")
    with pytest.raises(UserError, match="No site has a column 'sexx'"):
        checked(tmp_path, ignore=("sexx", "lactate"))
    assert real_site("c", tmp_path / "city", ignore=("lactate",)).class_count == 2


@pytest.mark.parametrize(
    ("column", "factor"), [("pulse", 1 / 60), ("pulse", 2.2), ("change", 1000)]
)
@pytest.mark.parametrize("month", [1, 2])
def test_a_column_in_other_units_is_refused_by_site_and_column(tmp_path, column, factor, month):
    federation(tmp_path, in_town(lambda f: f.assign(**{column: f[column] * factor}), month))
    refusal = rf"town/{month}\.csv does not fit the schema: most of column '{column}' is outside"
    with pytest.raises(UserError, match=rf"{refusal}.*'data.numeric=\[{column}\]'"):
        checked(tmp_path)
    assert checked(tmp_path, numeric=(column,)).class_count == 2
    with pytest.raises(UserError, match=refusal):
        real_site("town", tmp_path / "town", drafted_from=tmp_path / "city").tasks("town")[1]


def test_entries_may_be_packed_json_lines_or_without_a_header(tmp_path):
    (tmp_path / "1.csv.gz").write_bytes(gzip.compress(b"2.5,a\n"))
    (tmp_path / "2.jsonl").write_text('{"v": 3.5, "label": "a"}\n')
    (tmp_path / "3.jsonl.gz").write_bytes(gzip.compress(b'{"v": 4.5, "label": "a"}\n'))
    tasks = real_site("s", tmp_path, columns=("v", "label")).tasks("s")
    assert logged(tasks) == [["a"], ["a@2"], ["a@3"]]
    assert [task[0].raw("train").item() for task in tasks] == [2.5, 3.5, 4.5]


@pytest.mark.parametrize(
    ("site", "entry", "cause"),
    [
        ("\x1b[2Js", "2", "the site"),
        ("s", "2\x1b[2J", "the task"),
        ("s", "2" * 60, "211 characters"),
    ],
    ids=["site", "task", "label@task"],
)
def test_names_that_no_message_could_carry_are_refused(tmp_path, site, entry, cause):
    for name in ("1", entry):
        write(tmp_path / site / f"{name}.csv", ["w" * 150])
    with pytest.raises(UserError, match=cause) as caught:
        checked(tmp_path)
    assert str(caught.value).isprintable()
