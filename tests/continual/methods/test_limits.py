"""Options that cannot work are refused before training, and diverged training never passes."""

import pytest
from support import SMALL, records, run

from continual.data.types import Spec
from continual.methods.base import Setup
from continual.methods.fedavg import FedAvg
from continual.models.cnn import Cnn
from continual.models.lenet import LeNet5
from continual.models.lstm import Lstm
from continual.models.vgg import Vgg
from faircfl.core.errors import UserError

IMAGES = Spec("image", (3, 32, 32))
HUGE = 10**12


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("method=fedavg model=mlp model.width=1000000", r"weights.*Lower model\.width"),
        ("method=fedavg model=mlp model.depth=10000000", r"model\.depth.*1000$"),
        ("model=vgg model.hidden=1000000000", r"weights.*model\.hidden"),
        ("model=cnn model.generator_widths=[99999,99999]", r"Lower model\.generator_widths"),
        (f"model=cnn model.generator_widths=[{'2,' * 20}2]", "at most 10"),
        ("method=fedavg method.batch_size=1000000000", r"batch_size.*100,000\."),
        ("method=fedweit method.batch_size=1000000000", r"batch_size.*100,000\."),
        ("method.batch_size=1000000000", r"batch_size.*100,000\."),
        ("method=ewc method.batch_size=99999 method.local_steps=99999", "samples in a turn"),
        ("method=gem method.local_epochs=100000000", "local_epochs.*100000$"),
        ("method=joint method.epochs=100000000", "epochs.*100000$"),
        ("method.server_steps=100000000", "server_steps.*1000000$"),
        ("method.noise=100000000", "values of noise"),
        ("method.components=100000000", "values of noise"),
        ("method=fedavg model=vgg method.batch_size=1", "2 or more: this model has batch norm"),
    ],
)
def test_a_size_that_cannot_work_is_refused_before_the_run_has_a_folder(tmp_path, line, message):
    with pytest.raises(UserError, match=message):
        run(tmp_path / "run", *line.split(), base=SMALL)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("model", "spec"),
    [
        (Cnn(widths=(HUGE,), hidden=0), IMAGES),
        (Vgg(widths=(10**5, 10**5)), IMAGES),
        (LeNet5(channels=(HUGE, 1)), IMAGES),
        (LeNet5(widths=(1, HUGE)), IMAGES),
        (Lstm(hidden=10**6), Spec("tokens", (8,), vocabulary=100)),
        (Lstm(), Spec("tokens", (8,), vocabulary=HUGE)),
    ],
)
def test_every_model_counts_its_weights_before_it_makes_them(model, spec):
    with pytest.raises(UserError, match="the limit is 500,000,000"):
        model.backbone(spec)


def test_a_batch_is_limited_by_its_values_and_only_where_it_is_drawn():
    setup = Setup(IMAGES, 2, Cnn())
    with pytest.raises(UserError, match="the limit for this data is 87,381"):
        FedAvg(batch_size=90_000).initial(setup)
    for method in (FedAvg(batch_size=10**9, local_epochs=1), FedAvg(batch_size=1)):
        assert method.initial(setup).arrays["head.bias"].shape == (2,)


@pytest.mark.parametrize(
    "line",
    [
        "method=ewc",
        "method=fedavg",
        "method=fedavg control=alone",
        "method=fedweit",
        "method=joint",
        "method=fedcil method.federate=false method.local_steps=2",
    ],
)
def test_a_run_that_diverges_stops_and_names_the_rate(tmp_path, line):
    base = [*SMALL, "model=mlp", "model.width=8", "faults.max_skipped=1", "faults.retries=0"]
    with pytest.raises(UserError, match=r"diverged.*Lower method\.learning_rate, which is 1e\+09"):
        run(tmp_path, *line.split(), "method.learning_rate=1e9", base=base)


def test_a_personal_model_that_diverges_beside_a_sound_shared_one_fails_its_round(tmp_path):
    options = ["method=fedavg", "method.optimizer=sgd", "method.ditto=1e9", "faults.max_skipped=1"]
    with pytest.raises(UserError, match="training diverged"):
        run(tmp_path, *options, "faults.retries=0", base=SMALL)
    assert [record["skipped"] for record in records(tmp_path)] == [True]
