"""A run of format 1 goes on reading its files as it began, even where that was a misreading."""

import numpy as np
import pytest
from PIL import Image
from support import write

from client_app.hosting import hosting_of
from faircfl.config.compose import compose, validate
from faircfl.config.upgrades import upgraded
from faircfl.core.errors import UserError


def streams(reader, path, stored):
    lines = [f"data={reader}", f"data.path={path}", "scenario.tasks=1", "scenario.clients=1"]
    lines += ["scenario.clients_per_round=1", "scenario.classes_per_task=null", "method=ridge"]
    config = compose(lines)
    if stored:
        old = config.model_dump(exclude={"train_alone", "reader_version", "to_fit"})
        config = validate(upgraded(old))
    return hosting_of({"partition-id": 0, "num-partitions": 1}, config, "").streams


def parts(found):
    return {p.label: p for c in found.clients for task in found.tasks(c) for p in task}


def test_tables(tmp_path):
    rows = [f"n{row % 40},{row % 7},{['-1', '1', 'NA'][row % 3]}\n" for row in range(120)]
    write(tmp_path, {"t.csv": "first_name,x,label\n" + "".join(rows)})
    new, old = (streams("table", tmp_path, stored) for stored in (False, True))
    assert (set(parts(new)), new.spec.shape) == ({"-1", "1"}, (1,))
    assert (set(parts(old)), old.spec.shape) == ({"-1", "1", "NA"}, (33,))


def test_sites_are_read_later_but_alike(tmp_path):
    def table(*labels):
        return "x,label\n" + "".join(f"{row},{each}\n" for row in range(9) for each in labels)

    write(tmp_path, {"a/1.csv": table("Flu", "ok"), "b/1.csv": table("flu", "ok")})
    write(tmp_path, {"b/2.csv": table("-1", "NA")})
    old = streams("sites", tmp_path, True)
    assert (old.class_count, set(parts(old))) == (5, {"Flu", "flu", "ok", "-1", "NA"})
    with pytest.raises(UserError, match="Flu"):
        _ = streams("sites", tmp_path, False).class_count


def test_image_folders(tmp_path):
    for name in [f"{s}/{c}/{n}.png" for s in ("Training", "Testing") for c in "ab" for n in "123"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), 200).save(tmp_path / name)
    assert set(parts(streams("images", tmp_path, False))) == {"a", "b"}
    assert set(parts(streams("images", tmp_path, True))) == {"Training", "Testing"}


def test_arrays(tmp_path):
    train = {"x_train": np.full((20, 5, 5), 200, np.uint8), "y_train": np.arange(20) % 2}
    np.savez(tmp_path / "a.npz", **train, x_test=np.full((2, 5, 5), 0.8), y_test=[0, 1])
    np.savez(tmp_path / "b.npz", **train, x_test=train["x_train"][:2], y_test=[-1, -1])
    for stored, pixel, tested in ((False, 204, 2), (True, 1, 0)):
        assert parts(streams("npz", tmp_path / "a.npz", stored))["0"].raw("test").max() == pixel
        assert parts(streams("npz", tmp_path / "b.npz", stored))["0"].count("test") == tested
