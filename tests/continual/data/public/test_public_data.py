import gzip
import io
import struct
import tarfile

import numpy as np
import pytest

from faircfl import Cifar100, Covertype, Emnist, Emotions, Mnist, UserError


def write_idx(folder, stem, labels, zipped=True):
    """Images whose top row, as stored, holds 100 plus the label."""
    images = np.zeros((len(labels), 28, 28), np.uint8)
    images[:, 0] = 100 + np.array(labels)[:, None]
    contents = {
        "images-idx3": struct.pack(">4I", 2051, *images.shape) + images.tobytes(),
        "labels-idx1": struct.pack(">2I", 2049, len(labels)) + bytes(labels),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        file = folder / f"{stem}-{name}-ubyte{'.gz' if zipped else ''}"
        file.write_bytes(gzip.compress(content) if zipped else content)
    return file


def sizes(data):
    return len(data.train.y), len(data.validation.y), len(data.test.y)


@pytest.mark.parametrize("zipped", [True, False])
def test_official_letters_start_at_one_and_are_turned_upright(tmp_path, zipped):
    write_idx(tmp_path, "emnist-digits-train", [0] * 10, zipped)
    write_idx(tmp_path, "emnist-letters-train", [1, 26] * 10, zipped)
    file = write_idx(tmp_path, "emnist-letters-test", [26, 1, 1], zipped)
    for path in (tmp_path, file):
        data = Emnist(path=str(path), split="letters").load(0)
        assert sizes(data) == (18, 2, 3)
        assert [data.classes[y] for y in data.test.y] == ["Z", "A", "A"]
        assert data.test.x[0, 0, :, 0].tolist() == [126] * 28
    with pytest.raises(UserError, match="several data sets"):
        Emnist(path=str(tmp_path)).load(0)


def test_letters_and_digits_come_from_a_47_class_file(tmp_path):
    write_idx(tmp_path, "mine", list(range(47)) * 10)
    letters = Emnist(path=str(tmp_path), split="letters").load(0)
    stored = {
        c: set(letters.test.x[letters.test.y == i, 0, 0, 0] - 100)
        for i, c in enumerate(letters.classes)
    }
    assert (stored["A"], stored["C"], stored["T"]) == ({10, 36}, {12}, {29, 46})
    assert "merged" in letters.notes[0].text
    digits = Emnist(path=str(tmp_path), split="digits", size=32).load(0)
    assert (sizes(digits), digits.spec.shape) == ((70, 10, 20), (1, 32, 32))
    with pytest.raises(UserError, match=r"Set data\.split=bymerge"):
        Emnist(path=str(tmp_path), split="byclass").load(0)
    with pytest.raises(UserError, match="reach 46"):
        Mnist(path=str(tmp_path)).load(0)


def test_damaged_idx_files_are_named(tmp_path):
    labels = write_idx(tmp_path, "emnist-mnist", [0, 1], zipped=False)
    labels.write_bytes(labels.read_bytes()[:-1])
    with pytest.raises(UserError, match=r"labels-idx1-ubyte.*1 of 2 values"):
        Emnist(path=str(tmp_path), split="mnist").load(0)
    labels.unlink()
    with pytest.raises(UserError, match="has no labels"):
        Emnist(path=str(tmp_path), split="mnist").load(0)


def test_emotions_lines_drop_leaked_texts(tmp_path):
    (tmp_path / "train.txt").write_text("text;label\nso; glad;joy\r\n\nDon’t go;Fear", "utf-8")
    (tmp_path / "val.txt").write_text("dont go;fear\n")
    (tmp_path / "test.txt").write_text('SO;  glad;joy\n"new";love\n')
    data = Emotions(path=str(tmp_path / "train.txt")).load(0)
    assert sizes(data) == (2, 1, 1)
    assert (data.train.x > 0).sum(1).tolist() == [3, 2]
    assert data.train.x[1].tolist() == data.validation.x[0].tolist()
    assert "Dropped 1 " in data.notes[0].text
    (tmp_path / "val.txt").write_text("fine;joy\nmeh;bored\n")
    with pytest.raises(UserError, match=r"line 2.*'bored' is not one of"):
        Emotions(path=str(tmp_path)).load(0)


def test_cifar_binary_version_packed_or_not(tmp_path):
    record = bytes([0, 1] + [10] * 1024 + [20] * 1024 + [30] * 1024)
    files = {"train.bin": record * 10, "test.bin": record, "fine_label_names.txt": b"apple\nbed\n"}
    (tmp_path / "unpacked").mkdir()
    with tarfile.open(tmp_path / "cifar-100-binary.tar.gz", "w:gz") as archive:
        for name, content in files.items():
            (tmp_path / "unpacked" / name).write_bytes(content)
            member = tarfile.TarInfo(f"cifar-100-binary/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    for path in (tmp_path, tmp_path / "unpacked"):
        data = Cifar100(path=str(path)).load(0)
        assert sizes(data) == (9, 1, 1)
        assert (data.classes[data.test.y[0]], data.test.x[0, :, 5, 5].tolist()) == (
            "bed",
            [10, 20, 30],
        )
    (tmp_path / "cifar-100-python.tar.gz").touch()
    with pytest.raises(UserError, match="pickle"):
        Cifar100(path=str(tmp_path / "cifar-100-python.tar.gz")).load(0)


@pytest.mark.parametrize(
    ("source", "name", "expected", "classes"),
    [
        (Emotions, "emotions", (16_000, 2000 - 5, 2000 - 11), 6),
        (Covertype, "covertype", (7 * 1512, 7 * 216, 7 * 432), 7),
        (Cifar100, "cifar100", (2700, 300, 600), 6),
    ],
)
def test_real_samples_have_their_published_counts(shared, source, name, expected, classes):
    data = source(path=str(shared / "data" / name)).load(0)
    assert (sizes(data), len(set(data.train.y))) == (expected, classes)


def test_real_emnist_has_its_published_counts(shared):
    data = Emnist(path=str(shared / "data" / "emnist")).load(0)
    counts = np.bincount(np.concatenate([data.train.y, data.validation.y, data.test.y]))
    by_name = dict(zip(data.classes, counts, strict=True))
    assert (counts.sum(), by_name["A"], by_name["Q"], by_name["f"]) == (75_663, 1058, 415, 426)
