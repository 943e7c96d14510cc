import zipfile

import numpy as np
import pytest
from PIL import Image

from continual.data.readers.images import Images, image_files, read_class_folders, read_image
from continual.data.readers.npz import Npz, as_samples
from continual.data.types import Spec
from faircfl.core.errors import UserError
from faircfl.core.notes import Note


def save(file, colour, count=1):
    file.parent.mkdir(parents=True, exist_ok=True)
    for i in range(count):
        Image.new("RGB", (9 + i, 5), colour).save(file.with_stem(f"{file.stem}{i}"))


def npz(tmp_path, size=None, **arrays):
    np.savez(tmp_path / "data.npz", **arrays)
    return Npz(path=str(tmp_path), size=size).load(0)


def test_class_folders(tmp_path):
    save(tmp_path / "train" / "a.png", "red", 10)
    save(tmp_path / "bus" / "deep" / "b.BMP", "blue", 10)
    (tmp_path / "bus" / "._b.png").touch()
    (tmp_path / "bus" / "notes.txt").touch()
    data = Images(path=str(tmp_path)).load(0)
    assert (data.classes, data.train.x.shape) == (("bus", "train"), (14, 3, 32, 32))
    assert data.test.x[:, :, 0, 0].tolist() == [[0, 0, 255]] * 2 + [[255, 0, 0]] * 2
    assert "notes.txt" in str(data.notes[1])
    small = Images(path=str(tmp_path), size=8, grey=True).load(0)
    assert (small.spec.shape, small.test.x.max()) == ((1, 8, 8), round(0.299 * 255))
    (tmp_path / "bus" / "broken.png").write_text("no")
    with pytest.raises(UserError, match=r"broken\.png"):
        Images(path=str(tmp_path)).load(0)


def test_train_and_test_folders_are_kept(tmp_path):
    save(tmp_path / "Train" / "cat" / "a.png", "black", 10)
    save(tmp_path / "test" / "cat" / "a.png", "white")
    save(tmp_path / "test" / "dog" / "a.png", "white")
    data = Images(path=str(tmp_path)).load(0)
    assert (len(data.train.y), len(data.validation.y), len(data.test.y)) == (9, 1, 2)
    assert (data.train.x.max(), data.test.x.min()) == (0, 255)
    assert "lack of training samples: dog" in str(data.notes[-1])


def test_orientation_transparency_and_depth(tmp_path):
    pixels, exif = np.arange(16, dtype=np.uint8).reshape(4, 4), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).save(tmp_path / "turned.png", exif=exif)
    Image.new("RGBA", (4, 4)).save(tmp_path / "clear.png")
    Image.fromarray(np.full((4, 4), 0x8000, np.uint16)).save(tmp_path / "deep.png")
    turned, clear, deep = (
        read_image(tmp_path / f"{name}.png", 4, grey=True)[0]
        for name in ("turned", "clear", "deep")
    )
    np.testing.assert_array_equal(turned, np.rot90(pixels, -1))
    assert (clear.min(), deep.max()) == (255, 128)


def test_npz_images_in_any_layout(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (2, 3, 4, 5), dtype=np.uint8)
    for x in (images, images.transpose(0, 2, 3, 1), images / 255, images.astype(int)):
        data = npz(tmp_path, X=x, y=[[10.0], [9.0]])
        np.testing.assert_array_equal(data.train.x, images)
        assert [data.classes[y] for y in data.train.y] == ["10", "9"]
    assert npz(tmp_path, size=8, x=images[:, 0], y=["a", "b"]).spec.shape == (1, 8, 8)


def test_npz_vectors_scale_what_is_not_binary_in_training(tmp_path):
    data = npz(
        tmp_path,
        x_train=[[5, 1], [np.nan, 0]],
        y_train=[1, 0],
        x_test=[[1, 7]],
        y_test=[1],
        class_names=["no", "yes"],
    )
    assert (data.spec.scaled, data.classes[data.test.y[0]]) == ((0,), "yes")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"data": [1]}, "needs x and y.*has data"),
        ({"x": np.array([[1]], dtype=object), "y": [0]}, "pickle"),
        ({"x": [[1], [2]], "y": np.eye(2)}, "one label for each"),
        ({"x": [[1]], "y": [0.5]}, "whole numbers"),
        ({"x": [[1]], "y": [1], "class_names": ["a"]}, "must index 1"),
        ({"x": [[np.inf]], "y": [0]}, "finite"),
        ({"x": np.zeros((1, 3, 4, 3)), "y": [0]}, "channels"),
        ({"x": -np.ones((1, 4, 4)), "y": [0]}, "Scale them"),
    ],
)
def test_bad_arrays_name_the_cause(tmp_path, arrays, message):
    with pytest.raises(UserError, match=message):
        npz(tmp_path, **arrays)


def save_deep(folder, brightest_by_class):
    for name, brightest in brightest_by_class.items():
        (folder / name).mkdir(parents=True)
        Image.fromarray(np.full((4, 4), brightest, np.uint16)).save(folder / name / "1.png")


@pytest.mark.parametrize(
    ("brightest", "bits", "pixels"),
    [
        (1000, 10, [250, 125]),
        (4000, 12, [250, 125]),
        (2000, 12, [125, 62]),
        (64000, 16, [250, 125]),
    ],
)
def test_deep_images_share_the_depth_that_the_brightest_uses(tmp_path, brightest, bits, pixels):
    save_deep(tmp_path, {"a": brightest, "b": brightest // 2})
    data = Images(path=str(tmp_path), size=4).load(0)
    assert (data.spec.bits, data.train.x[:, 0, 0, 0].tolist()) == (bits, pixels)
    assert (f"{bits} bits" in str(data.notes[1])) == (bits < 16)
    later = read_image(tmp_path / "b" / "1.png", 4, grey=False, bits=data.spec.bits)
    np.testing.assert_array_equal(later, data.train.x[1])


def test_a_given_depth_is_kept_and_checked(tmp_path):
    save_deep(tmp_path, {"a": 4000, "b": 100})
    dark = Images(path=str(tmp_path), size=4, bits=16).load(0)
    assert (dark.spec, dark.train.x.max()) == (Spec("image", (3, 4, 4)), 15)
    assert "Warning: The images are almost black" in str(dark.notes[1])
    with pytest.raises(UserError, match=r"1\.png has a pixel of 4000.*data\.bits=12"):
        Images(path=str(tmp_path), bits=10).load(0)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("Training", "Testing"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("archive/data/train", "archive/data/test set"),
    ],
)
def test_splits_are_found_under_other_names_and_in_wrappers(tmp_path, train, test):
    for name in ("cat", "dog"):
        save(tmp_path / train / name / "a.png", "black", 3)
        save(tmp_path / test / name / "a.png", "white")
    data = Images(path=str(tmp_path)).load(0)
    assert (data.train.x.max(), data.test.x.min(), len(data.test.y)) == (0, 255, 2)
    assert data.notes == (Note("8 images, as 32×32 RGB. Classes (2): cat, dog."),)


def test_a_lone_folder_is_a_wrapper_except_in_a_sites_task(tmp_path):
    for name in ("bullet train", "test tube"):
        save(tmp_path / "photos" / name / "a.png", "white", 3)
    (tmp_path / "README").touch()
    data = Images(path=str(tmp_path)).load(0)
    assert data.classes == ("bullet train", "test tube")
    assert data.notes[1].text.endswith("class folder: README.")
    assert len(image_files(tmp_path)) == 6
    assert "photos is read as one class" in read_class_folders(tmp_path, 4, True).notes[-1].text


def test_splits_without_class_folders_are_not_classes(tmp_path):
    for name in ("train", "test"):
        save(tmp_path / name / "a.png", "white")
    with pytest.raises(UserError, match="has no class folders"):
        Images(path=str(tmp_path)).load(0)


def test_a_test_folder_of_unsorted_images_gives_way_to_a_cut(tmp_path):
    save(tmp_path / "train" / "cat" / "a.png", "white", 10)
    save(tmp_path / "test" / "unknown" / "a.png", "black", 3)
    data = Images(path=str(tmp_path)).load(0)
    assert (len(data.test.y), data.test.x.min(), data.train.x.min()) == (2, 255, 255)
    assert "The 3 test samples have no trained class, only unknown" in str(data.notes[-1])


@pytest.mark.parametrize(
    ("name", "fault"),
    [("x" * 201, "201 characters"), ("a\x1b[2J", "unprintable"), ("\udce9", "unprintable")],
)
def test_class_names_that_the_server_would_refuse(tmp_path, name, fault):
    save(tmp_path / "images" / name / "a.png", "white")
    for load in (
        lambda: Images(path=str(tmp_path / "images")).load(0),
        lambda: npz(tmp_path, x=[[1]], y=[name]),
        lambda: npz(tmp_path, x=[[1]], y=[0], class_names=[name]),
        lambda: npz(tmp_path, x=[[1]], y=[0], logged_names=[name]),
    ):
        with pytest.raises(UserError, match=fault) as error:
            load()
        assert str(error.value).isprintable()


PIXELS = np.random.default_rng(0).integers(0, 256, (20, 4, 4), dtype=np.uint8)
LABELS = np.arange(20) % 2


@pytest.mark.parametrize(
    ("train", "test", "expected"),
    [
        (PIXELS, PIXELS / 255, PIXELS),
        (PIXELS / 255, PIXELS, PIXELS),
        (PIXELS * 1.0, PIXELS[..., None] / 255, PIXELS),
        (PIXELS // 128, PIXELS // 128 * 1.0, PIXELS // 128 * 255),
    ],
)
def test_npz_splits_end_on_one_scale(tmp_path, train, test, expected):
    arrays = {"x_train": train, "y_train": LABELS, "x_test": test, "y_test": LABELS}
    data = npz(tmp_path, x_val=train[:0], y_val=[], **arrays)
    for found in (data.train.x, data.test.x, as_samples(test)):
        np.testing.assert_array_equal(found[:, 0], expected)


def test_npz_vectors_on_two_scales_are_warned_of(tmp_path):
    flat = PIXELS.reshape(20, -1)
    arrays = {"x_train": flat, "y_train": LABELS, "y_test": LABELS}
    mixed = npz(tmp_path, x_test=flat / 255, **arrays)
    assert "Warning: x_test holds fractions" in str(mixed.notes[1])
    assert len(npz(tmp_path, x_test=flat * 1.0, **arrays).notes) == 1


@pytest.mark.parametrize(("x", "y"), [("images", "labels"), ("x", "y")])
def test_npz_names_may_start_with_the_split(tmp_path, x, y):
    sizes = {"train": 20, "val": 4, "test": 6}
    arrays = {f"{split}_{x}": PIXELS[:size] for split, size in sizes.items()}
    arrays |= {f"{split}_{y}": LABELS[:size, None] for split, size in sizes.items()}
    data = npz(tmp_path, **arrays)
    assert [len(split.y) for split in (data.train, data.validation, data.test)] == [20, 4, 6]
    assert data.notes == (Note("Images: 1×4×4, from pixels of 0 to 255. Classes (2): 0, 1."),)


@pytest.mark.parametrize(
    "labels",
    [{}, {"y_test": [-1] * 5}, {"y_test": [np.nan] * 5}, {"y_test": [""] * 5}],
)
def test_an_unlabelled_test_split_gives_way_to_a_cut(tmp_path, labels):
    data = npz(tmp_path, x=PIXELS, y=LABELS, x_test=PIXELS[:5], class_names=["a", "b"], **labels)
    assert (data.classes, data.test.y.tolist().count(1), len(data.test.y)) == (("a", "b"), 2, 4)
    assert "Warning: The 5 test samples have no labels" in str(data.notes[1])


def test_minus_one_is_a_label_if_training_has_it_and_an_empty_test_split_is_cut(tmp_path):
    train = {"x": PIXELS, "y": LABELS * 2 - 1}
    data = npz(tmp_path, x_test=PIXELS[:5], y_test=[-1] * 5, **train)
    assert [data.classes[y] for y in data.test.y] == ["-1"] * 5
    assert len(npz(tmp_path, x_test=PIXELS[:0], y_test=[], **train).test.y) == 4


def test_a_header_that_claims_more_than_the_file_holds(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("x.npy", "w") as member:
        header = {"descr": "<f4", "fortran_order": False, "shape": (100_000, 100_000)}
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(UserError, match="claims 40,000,000,000 bytes, but holds 128"):
        Npz(path=str(tmp_path)).load(0)
