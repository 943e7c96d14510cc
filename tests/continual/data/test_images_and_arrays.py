import numpy as np
import pytest
from PIL import Image

from continual.data.images import Images, read_image
from continual.data.npz import Npz
from faircfl.core.errors import UserError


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
    assert "notes.txt" in data.notes[1]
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
    assert "lack of training samples: dog" in data.notes[-1]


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
