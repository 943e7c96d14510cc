import pytest
import torch

from continual.data.types import Spec
from continual.models.base import Classifier
from continual.models.lenet import LeNet5
from continual.models.lstm import TEXTS_AT_ONCE, Lstm
from continual.models.resnet import ResNet18
from continual.models.vgg import Vgg
from continual.runtime.seeding import seeded_layers
from faircfl.core.errors import UserError

TEXT = Spec("tokens", (12,), vocabulary=50)


def built(architecture, spec, classes=10):
    with seeded_layers(0):
        return Classifier(architecture, spec, classes).eval()


@pytest.mark.parametrize(
    ("architecture", "shape", "classes", "weights"),
    [
        (LeNet5(), (1, 28, 28), 10, 61_706),
        (LeNet5(), (3, 32, 32), 10, 62_006),
        (ResNet18(), (3, 32, 32), 10, 11_173_962),
        (ResNet18(), (3, 224, 224), 1000, 11_689_512),
        (ResNet18("large"), (3, 32, 32), 1000, 11_689_512),
    ],
)
def test_image_models_have_their_usual_sizes(architecture, shape, classes, weights):
    classifier = built(architecture, Spec("image", shape), classes)
    assert sum(parameter.numel() for parameter in classifier.parameters()) == weights
    assert classifier(torch.zeros(1, *shape)).shape == (1, classes)


@pytest.mark.parametrize("shape", [(1, 12, 12), (3, 31, 45), (3, 64, 64), (4, 100, 20)])
@pytest.mark.parametrize("architecture", [LeNet5((3, 4), (9, 7)), Vgg((2, 2, 2, 2), 7)])
def test_image_models_take_other_sizes(architecture, shape):
    classifier = built(architecture, Spec("image", shape))
    assert classifier.backbone(torch.zeros(2, *shape)).shape == (2, 7)


@pytest.mark.parametrize(
    ("architecture", "spec", "reason"),
    [
        (LeNet5(), Spec("image", (1, 11, 11)), "at least 12×12"),
        (LeNet5(), TEXT, "takes images"),
        (ResNet18(), Spec("vector", (5,)), "takes images"),
        (Vgg(), TEXT, "takes images"),
        (Lstm(), Spec("image", (1, 28, 28)), "word sequences"),
    ],
)
def test_unfit_data_is_refused(architecture, spec, reason):
    with pytest.raises(UserError, match=reason):
        architecture.backbone(spec)


def test_a_texts_scores_depend_on_neither_padding_nor_its_batch():
    classifier = built(Lstm(), TEXT)
    count = TEXTS_AT_ONCE + 20
    tokens = torch.randint(1, 50, (count, 12), generator=torch.Generator().manual_seed(0))
    lengths = torch.arange(count) % 13  # empty texts too
    tokens[torch.arange(12) >= lengths[:, None]] = 0
    alone = [classifier(text[None, : max(n, 1)]) for text, n in zip(tokens, lengths, strict=True)]
    torch.testing.assert_close(classifier(tokens), torch.cat(alone))


def test_the_lstm_reads_word_order():
    forward, backward = built(Lstm(), TEXT)(torch.tensor([[1, 2, 3], [3, 2, 1]]))
    assert not torch.allclose(forward, backward)
