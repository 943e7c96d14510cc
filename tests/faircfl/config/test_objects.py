"""`faircfl.run` with objects."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytest
from support import SMALL, config_of, outcome, records, run, stop_at

import faircfl
from faircfl import UserError
from faircfl.cli import main
from faircfl.config.compose import compose


def test_built_in_objects_are_the_run_that_their_names_give_and_resume_by_the_command(tmp_path):
    names = ["method.local_steps=2", "model=mlp", "model.width=8", "strategy=ucb"]
    named = run(tmp_path / "named", *names, base=SMALL)
    objects = {
        "method": faircfl.FedCIL(np.int64(2)),
        "model": faircfl.Mlp(8),
        "strategy": faircfl.Ucb(),
    }
    with pytest.raises(KeyboardInterrupt, match="faircfl resume"):
        run(tmp_path / "given", base=SMALL, callbacks=[stop_at(2)], **objects)
    assert main(["resume", str(tmp_path / "given")]) == 0
    assert outcome(tmp_path / "given") == outcome(named.folder)
    assert "repeats the config" in str(faircfl.load_study(tmp_path).left_out)


def test_an_object_gets_no_preset_but_controls_and_overrides_apply():
    overrides = ["data=emnist", "control=no_consistency", "method.batch_size=8"]
    plan = compose(overrides, objects={"method": faircfl.FedCIL(c1=5.0, server_steps=7)})
    found = [plan.config.method[key] for key in ("local_steps", "server_steps", "c1", "batch_size")]
    assert (found, plan.notices) == ([25, 7, 0.0, 8], ())


def test_a_control_keeps_its_own_selector():
    plan = compose(["control=alone"], objects={"strategy": faircfl.Random()})
    assert plan.config.strategy == config_of(["control=alone"]).strategy
    assert "control=alone keeps its own selector" in plan.notices


def test_an_attribute_that_is_no_field_is_refused_and_not_lost():
    class Forgot(faircfl.GradientMethod):
        mu: float = 1.0

    method = Forgot()
    method.mu = 0.0
    with pytest.raises(UserError, match="mu is not a field of Forgot"):
        faircfl.run(method=method)


def test_a_slip_in_a_loss_is_located_and_no_resume_is_advised(tmp_path):
    class Slip(faircfl.GradientMethod):
        def loss(self, model, x, y, context):
            return context.recieved

    with pytest.raises(UserError, match=r'(?s)test_objects.py", line \d+.*recieved.*a new run'):
        run(tmp_path, base=SMALL, method=Slip())


def local_method(shift):
    @dataclass(frozen=True)
    class Shifted(faircfl.Ridge):
        change: Any = None
        offset: np.ndarray = field(default_factory=lambda: np.zeros(1))

        def encode(self, setup, x):
            return super().encode(setup, self.change(x) + float(self.offset[0]))

    return Shifted(features=16, change=lambda x: -x, offset=np.array([shift]))


@pytest.mark.parametrize("engine", ["local", pytest.param("ray", marks=pytest.mark.slow)])
def test_a_class_that_cannot_be_imported_runs_and_says_how_it_resumes(engine, tmp_path, capsys):
    x, y = np.random.default_rng(0).normal(size=(400, 2)), np.arange(400) % 4
    objects = {"method": local_method(0.5), "data": (x + y[:, None], y)}
    whole, cut = run(tmp_path / "whole", base=SMALL, **objects), tmp_path / "cut"
    other = run(tmp_path / "other", base=SMALL, **objects | {"method": local_method(0.0)})
    assert outcome(other.folder) != outcome(whole.folder)
    with pytest.raises(
        KeyboardInterrupt, match=r"faircfl\.resume\(.*, data=\.\.\., method=\.\.\.\)"
    ):
        run(cut, base=SMALL, callbacks=[stop_at(2)], **objects)
    assert main(["resume", str(cut)]) == 2
    assert "faircfl.resume(" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"Shifted, not faircfl\.TunedRidge"):
        faircfl.resume(cut, method=faircfl.TunedRidge())
    faircfl.resume(cut, [f"engine={engine}"], quiet=True, **objects)
    assert outcome(cut) == outcome(whole.folder)
    assert faircfl.load_model(cut, method=objects["method"]).predict(np.float32([[-1, -1]])) == [
        "0"
    ]


class Answering(faircfl.Selector):
    def __init__(self, answer):
        self.answer = answer

    def select(self, context, state):
        return self.answer


def test_a_selector_need_not_be_a_dataclass(tmp_path):
    done = run(
        tmp_path,
        "scenario.learn_every_task=false",
        strategy=Answering(([faircfl.Pick("client-3", "because")], {})),
    )
    assert [record["trained"] for record in records(tmp_path)] == [["client-3"]] * 4
    assert done.config.strategy["name"] == "Answering"


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ([faircfl.Pick("client-3", "")], "must return a list of Pick and a state"),
        ((["client-3"], {}), "must return a list of Pick"),
        (([faircfl.Pick("client-9", "")], {}), "'client-9', which is not a candidate"),
    ],
)
def test_a_selectors_slips_are_named(answer, said, tmp_path):
    with pytest.raises(UserError, match=said):
        run(tmp_path, strategy=Answering(answer))


@pytest.mark.parametrize(
    ("overrides", "objects", "said"),
    [
        ([], {"method": faircfl.TunedRidge(penalty=-1)}, "method.penalty=-1"),
        ([], {"method": faircfl.Ridge}, r"write Ridge\(\)"),
        ([], {"method": faircfl.Debt()}, "Debt cannot be a run's method"),
        (
            ["method=fedavg"],
            {"method": faircfl.TunedRidge()},
            "both as an object and as method=fedavg",
        ),
        (["method.steps=1"], {"method": faircfl.TunedRidge()}, "unknown key method.steps"),
        (["control=frozen"], {"method": faircfl.TunedRidge()}, "method=frozen, not ridge"),
        ([], {"metrics": [len]}, "is not a metric"),
        ("seed=1 method=ridge", {}, r"\['seed=1', 'method=ridge'\]"),
        ({"method": {"penalty": len}}, {}, "is not a number"),
        ({"sede": 1}, {}, "Did you mean seed"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(overrides, objects, said, tmp_path):
    with pytest.raises(UserError, match=said):
        faircfl.run(overrides, output=tmp_path, **objects)
    assert not list(tmp_path.iterdir())
