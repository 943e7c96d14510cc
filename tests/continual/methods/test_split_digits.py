"""The published Split MNIST pattern (task/domain/class, in percent), on digits.

Fine-tuning 87/59/20, EWC 99/64/20, GEM 98/96/92. LwF is known to hold tasks apart, and not
classes; replay holds both.
"""

from functools import cache

import numpy as np
import pytest
from toy_federation import ToyFederation, split_digits

from continual.methods.ewc import Ewc, FedAvgEwc
from continual.methods.fedavg import FedAvg, FineTuning
from continual.methods.fedweit import FedWeit
from continual.methods.gem import FedAvgGem, Gem
from faircfl import FedAvgEr, FedAvgLwf


@cache
def accuracy(method, kind, clients=1, seeds=3):
    results = []
    for seed in range(seeds):
        setup, train, test = split_digits(kind, seed)
        results.append(ToyFederation(method(), setup, train, clients).run(2).accuracy(test))
    return np.mean(results)


def test_fine_tuning_forgets_more_the_less_it_is_told():
    task, domain, by_class = (accuracy(FineTuning, kind) for kind in ("task", "domain", "class"))
    assert task > domain + 0.1 > by_class + 0.4
    assert by_class == pytest.approx(0.2, abs=0.03)


def test_ewc_helps_with_tasks_and_domains_but_not_with_classes():
    assert accuracy(Ewc, "task") > max(0.95, accuracy(FineTuning, "task") + 0.02)
    assert 0.9 > accuracy(Ewc, "domain") > accuracy(FineTuning, "domain") + 0.02
    assert accuracy(Ewc, "class", seeds=1) < 0.3


@pytest.mark.parametrize("kind", ["task", "domain", "class"])
def test_gem_holds_in_every_scenario(kind):
    assert accuracy(Gem, kind, seeds=1) > 0.9


def test_both_still_help_when_federated():
    assert accuracy(FedAvgEwc, "task", 2, 1) > accuracy(FedAvg, "task", 2, 1) + 0.02
    assert accuracy(FedAvgGem, "class", 2, 1) > 0.85


def test_lwf_keeps_tasks_but_only_replay_keeps_classes():
    assert accuracy(FedAvgLwf, "task", 2, 1) > max(0.95, accuracy(FedAvg, "task", 2, 1) + 0.02)
    assert accuracy(FedAvgLwf, "class", 2, 1) < 0.3
    assert accuracy(FedAvgEr, "class", 2, 1) > 0.85


def test_fedweit_keeps_its_tasks_and_beats_fine_tuning_without_them():
    assert accuracy(FedWeit, "task", 2, 1) > 0.95
    assert accuracy(FedWeit, "class", 2, 1) > accuracy(FineTuning, "class") + 0.05
