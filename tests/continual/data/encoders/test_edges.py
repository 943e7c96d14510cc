import numpy as np
import pytest
from support import SMALL, config_of, run

import faircfl
from continual.data.encoders import edges
from faircfl import Digits, Emotions, UserError, read_log


def test_a_vertical_border_has_edges_in_one_direction_only():
    image = np.zeros((1, 3, 20, 20), np.uint8)
    image[..., 10:] = 255
    planes = edges.encode_images(image)[0, :200].reshape(8, 5, 5)
    assert np.square(planes[0]).sum() == pytest.approx(1)
    assert (planes[0].argmax(1) == 2).all()


def test_each_row_keeps_its_split_and_label_and_seeds_share_the_cache(tmp_path):
    for seed in (0, 1):
        plain, encoded = Digits().load(seed), Digits(encoder="edges").load(seed)
        for name in ("train", "validation", "test"):
            images, vectors = getattr(plain, name), getattr(encoded, name)
            np.testing.assert_allclose(vectors.x, edges.encode_images(images.x), atol=1e-6)
            assert (images.y == vectors.y).all()
    assert len(list((tmp_path / "cache").rglob("*.npy"))) == 1


def test_text_is_refused(tmp_path):
    (tmp_path / "lines.txt").write_text("bad;anger\n")
    with pytest.raises(UserError, match="describes images"):
        Emotions(path=str(tmp_path / "lines.txt"), encoder="edges").load(0)


def test_the_model_takes_the_images_themselves(tmp_path):
    base = [*SMALL, "method=fedavg", "data.encoder=edges"]
    model = faircfl.load_model(run(tmp_path / "run", base=base).folder)
    last = read_log(tmp_path / "run" / "evaluations.csv").query("round == 4")
    test = Digits().load(0).test
    for label, correct in zip(last["class"], last["correct"], strict=True):
        assert model.predict(test.x[test.y == int(label)]).count(label) == correct
    assert last["correct"].sum() > 100
    with pytest.raises(UserError, match="uint8"):
        model.predict(test.x / 255)


@pytest.mark.parametrize("experiment", ["replay", "study", "study_churn"])
def test_experiments_use_them_unless_the_model_or_the_user_wants_images(experiment):
    def inputs(*more):
        config = config_of([f"experiment={experiment}", "data=emnist", *more])
        return config.data["encoder"], config.method["image_size"]

    assert inputs() == inputs("model=mlp") == ("edges", None)
    assert inputs("model=cnn") == inputs("data.encoder=null") == (None, 14)
    assert inputs("scenario.kind=domain") == (None, 14)


@pytest.mark.parametrize("experiment", ["replay", "churn"])
def test_presets_ask_for_a_moving_average_only_of_a_server(experiment):
    assert config_of([f"experiment={experiment}"]).method["averaging"] == 0.6
    assert config_of([f"experiment={experiment}", "method.federate=false"]).method["averaging"] == 0
