"""Data in memory gives what the same rows give from a file."""

import numpy as np
import pandas as pd
import pytest
import torch
from support import outcome, run, stop_at

import faircfl
from faircfl import UserError, from_arrays, from_frame, from_partitioner, from_torch, read_log
from server_app.store.stored_run import StoredRun

RIDGE = ["method=ridge", "method.features=32", "scenario.tasks=2", "scenario.rounds_per_task=1"]
RNG = np.random.default_rng(0)
Y = np.arange(240) % 2
X = (RNG.normal(size=(240, 3)) + 2 * Y[:, None]).round(3)
CLIENT = np.repeat(["client-0", "client-1", "client-2"], 80)
TASK = np.tile(np.repeat([9, 10], 40), 3)
BACKWARDS = pd.Categorical(TASK, [10, 9], ordered=True)
SEX = RNG.choice(["f", "m"], 240)
FRAME = pd.DataFrame(X, columns=list("abc")).assign(label=Y, site=CLIENT, year=TASK)


def ridge(folder, data, *overrides, **more):
    return run(folder, *overrides, base=RIDGE, data=data, **more)


def partitioner(columns):
    from datasets import Dataset
    from flwr_datasets.partitioner import IidPartitioner

    thirds = IidPartitioner(3)
    thirds.dataset = Dataset.from_dict(columns)
    return thirds


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return zip(torch.tensor(X), Y.tolist(), CLIENT, TASK, strict=True)


FORMS = {
    "tuple": lambda: (X, Y, CLIENT, TASK),
    "lists": lambda: from_arrays(X.tolist(), [*map(str, Y)], CLIENT.tolist(), TASK * 1.0),
    "series": lambda: from_arrays(FRAME[list("abc")], FRAME.label, FRAME.site, FRAME.year),
    "frame": lambda: from_frame(FRAME, client="site", task="year"),
    "indexed": lambda: from_frame(
        FRAME.set_index("site").convert_dtypes(), "label", "site", "year"
    ),
    "torch": lambda: from_torch(
        torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y)), CLIENT, torch.tensor(TASK)
    ),
    "stream": Stream,
    "vectors": lambda: from_partitioner(partitioner({"x": X, "label": Y, "t": TASK}), task="t"),
    "columns": lambda: from_partitioner(partitioner(FRAME.drop(columns="site")), task="year"),
}


@pytest.fixture(scope="module")
def from_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("file")
    FRAME.to_csv(folder / "rows.csv", index=False)
    table = ["data=table", f"data.path={folder / 'rows.csv'}", "data.client=site", "data.task=year"]
    return run(folder / "run", *table, base=RIDGE)


@pytest.fixture(scope="module")
def reference(from_file, tmp_path_factory):
    """For each form, a run on the same rows from a file, or from plain arrays."""
    arrays = ridge(tmp_path_factory.mktemp("arrays"), from_arrays(X, Y, CLIENT, TASK))
    return {
        form: from_file if form in ("frame", "indexed", "columns") else arrays for form in FORMS
    }


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_log_and_weights(form, reference, tmp_path):
    found, expected = ridge(tmp_path, FORMS[form]()), reference[form]
    assert outcome(tmp_path) == outcome(expected.folder)
    assert found.figures == expected.figures and found.figures["average_accuracy"] > 0.85
    assert StoredRun.open(tmp_path).design == StoredRun.open(expected.folder).design


def test_a_bare_frame_takes_the_tables_options_as_overrides(from_file, tmp_path):
    ridge(tmp_path, FRAME, "data.client=site", "data.task=year")
    assert outcome(tmp_path) == outcome(from_file.folder)


def test_groups_reach_the_log(tmp_path):
    ridge(tmp_path / "arrays", from_arrays(X, Y, CLIENT, TASK, SEX))
    frame = from_frame(FRAME.assign(sex=SEX), "label", "site", "year", group="sex", ignore=["sex"])
    ridge(tmp_path / "frame", frame)
    for form in ("arrays", "frame"):
        assert set(read_log(tmp_path / form / "evaluations.csv")["group"]) == {"f", "m"}


def test_a_partitioners_images_and_class_names_are_read_and_the_rest_is_named():
    from datasets import ClassLabel
    from PIL import Image

    pixels = RNG.integers(0, 256, (30, 8, 8, 3), dtype=np.uint8)
    thirds = partitioner({"image": [*map(Image.fromarray, pixels)], "label": Y[:30], "id": Y[:30]})
    thirds._dataset = thirds.dataset.cast_column("label", ClassLabel(names=["cat", "dog"]))
    data = from_partitioner(thirds).load(0)
    assert (data.spec.shape, data.classes) == ((3, 8, 8), ("cat", "dog"))
    assert data.train.x[0].tobytes() in {image.transpose(2, 0, 1).tobytes() for image in pixels}
    assert "left out: id (a column)" in " ".join(map(str, data.notes))


@pytest.mark.parametrize("form", ["tuple", "frame"])
def test_a_resume_needs_the_rows_again_and_the_folder_holds_none(form, reference, tmp_path):
    with pytest.raises(KeyboardInterrupt, match=r"faircfl\.resume\(.*, data=\.\.\.\)"):
        ridge(tmp_path, FORMS[form](), callbacks=[stop_at(1)])
    assert str(X[0, 0]) not in (tmp_path / "run.json").read_text()
    with pytest.raises(UserError, match="data was a Python object"):
        faircfl.resume(tmp_path)
    faircfl.resume(tmp_path, data=FORMS[form](), quiet=True)
    assert outcome(tmp_path) == outcome(reference[form].folder)
    assert faircfl.load_model(tmp_path).predict(np.float32([[0, 0, 0], [2, 2, 2]])) == ["0", "1"]
    other = {"tuple": (X + 1e-3, Y, CLIENT, TASK), "frame": FRAME[::-1]}[form]
    faircfl.resume(tmp_path, data=other, quiet=True)
    assert "was corrected" in (tmp_path / "status.json").read_text()


def test_runs_are_compared_only_on_the_same_rows(tmp_path):
    for number, (x, seed) in enumerate([(X, 0), (X.copy(), 1), (-X, 0)]):
        ridge(tmp_path / str(number), (x, Y, CLIENT, TASK), f"seed={seed}")
    assert sorted(faircfl.load_study(tmp_path).runs.groupby("setting").size()) == [1, 2]


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: X, "not ndarray"),
        (lambda: "digits", r'run\(\["data=NAME"\]\)'),
        (lambda: (X, Y[1:]), "one label for each sample"),
        (lambda: (X, Y, CLIENT[1:]), "one client for each sample"),
        (lambda: (X, Y, [None, *CLIENT[1:]]), "client is missing at index 0"),
        (lambda: (X, Y, CLIENT, [*TASK[1:], np.nan]), "task is missing at index 239"),
        (lambda: (X, X[:, 0]), "whole numbers or strings"),
        (lambda: (FRAME, Y), "use from_frame"),
        (lambda: (X, Y, CLIENT, TASK, np.arange(240)), "at most 100 groups"),
        (lambda: from_frame(FRAME, "diagnosis"), "no column 'diagnosis'"),
        (lambda: FRAME.assign(a=[[1]] * 240), "column 'a'.*holds a list"),
        (lambda: from_frame(FRAME, clinet="site"), "Did you mean client"),
        (lambda: from_frame(FRAME.assign(year=BACKWARDS), task="year"), "order of their names"),
        (lambda: (X, Y, CLIENT, BACKWARDS), "order of their names"),
        (lambda: FRAME[:0], "no rows"),
        (lambda: from_torch(Stream(), CLIENT), "have a client already"),
        (lambda: torch.utils.data.TensorDataset(torch.tensor(X)), "two to four values"),
        (lambda: partitioner({"x": X, "y": Y}), "no column 'label', only x, y"),
    ],
)
def test_bad_data_is_refused_before_any_work(make, said, tmp_path):
    with pytest.raises(UserError, match=said):
        ridge(tmp_path, make())
    assert not list(tmp_path.iterdir())
