import numpy as np
import pytest
import torch
from scipy.optimize import LinearConstraint, minimize
from toy_federation import ToyFederation, toy

from continual.methods.gem import Gem, project
from continual.methods.network import Network
from continual.methods.stored_samples import balanced_rows
from continual.state import under


def conflicting(seed, count=4, size=12):
    """A gradient and constraints, the first of which it breaks."""
    generator = np.random.default_rng(seed)
    gradient, constraints = generator.normal(size=size), generator.normal(size=(count, size))
    constraints[0] *= -np.sign(constraints[0] @ gradient)
    return gradient, constraints


def projected(gradient, constraints, margin=0.0):
    return project(torch.tensor(gradient), torch.tensor(constraints), margin).numpy()


def nearest_by_scipy(gradient, constraints):
    """The primal programme, by a general solver."""
    result = minimize(
        lambda z: ((z - gradient) ** 2).sum() / 2,
        np.zeros_like(gradient),
        jac=lambda z: z - gradient,
        constraints=LinearConstraint(constraints, 0),
        method="SLSQP",
        tol=1e-12,
    )
    assert result.success
    return result.x


@pytest.mark.parametrize(("count", "size"), [(1, 12), (4, 12), (9, 12), (8, 5)])
@pytest.mark.parametrize("seed", range(5))
def test_the_projection_is_the_nearest_feasible_gradient(seed, count, size):
    gradient, constraints = conflicting(seed, count, size)
    result = projected(gradient, constraints)
    assert (constraints @ result > -1e-9).all()
    np.testing.assert_allclose(result, nearest_by_scipy(gradient, constraints), atol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_repeated_dependent_zero_and_tiny_constraints(seed):
    gradient, constraints = conflicting(seed)
    a, b, c, d = constraints
    singular = np.stack([1e-12 * a, b, b, 1e6 * c, d, b + d, 0 * a])
    expected = nearest_by_scipy(gradient, constraints)
    np.testing.assert_allclose(projected(gradient, singular), expected, atol=1e-6)


def test_opposite_constraints_leave_the_part_at_right_angles():
    result = projected(np.array([1.0, 2.0]), np.array([[1.0, 0.0], [-1.0, 0.0]]))
    np.testing.assert_allclose(result, [0.0, 2.0], atol=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_a_margin_bounds_the_multipliers_from_below(seed):
    gradient, constraints = conflicting(seed)
    dual = minimize(
        lambda v: ((gradient + v @ constraints) ** 2).sum() / 2,
        np.ones(4),
        jac=lambda v: constraints @ (gradient + v @ constraints),
        bounds=[(0.2, None)] * 4,
        tol=1e-14,
    )
    result = projected(gradient, constraints, 0.2)
    assert (constraints @ result > -1e-9).all()
    np.testing.assert_allclose(result, gradient + dual.x @ constraints, atol=1e-5)


def test_a_gradient_that_harms_no_task_is_kept():
    assert projected(np.array([1.0, 2.0]), np.eye(2), margin=0.5).tolist() == [1.0, 2.0]


def test_divergence_names_the_remedy():
    with pytest.raises(FloatingPointError, match="learning_rate"):
        projected(np.array([1.0, 2.0]), np.array([[-np.inf, 0.0]]))


@pytest.mark.parametrize("kind", ["task", "class"])
def test_a_step_raises_no_earlier_tasks_loss_on_its_memory(kind):
    method = Gem(5, memory_size=6, margin=0.0)
    federation = ToyFederation(method, *toy(kind=kind), clients=1).play(0).play(1)
    job, network = federation.job("c0", 2), Network(federation.setup)
    weights = network.load(under("model", job.state.arrays)).requires_grad_()
    constraints = []
    for task in (0, 1):
        x, y = (network.tensor(job.state.arrays[f"memory.{task}.{name}"]) for name in "xy")
        assert y.tolist().count(2 * task) == y.tolist().count(2 * task + 1) == 3
        mask = network.mask(federation.classes(task) if kind == "task" else range(6))
        constraints.append(network.gradient(weights, x, y, mask))
    constraints = torch.stack(constraints)
    harmful = torch.ones_like(weights) / 100 - constraints.sum(0)
    assert (constraints @ harmful < -0.01).all()
    steered = method.steering(federation.setup, job, network)(weights, harmful)
    assert (constraints @ steered).abs().max() < 1e-6


def test_the_memory_holds_rare_classes():
    labels = np.array([0] * 50 + [1] * 2 + [2] * 50)
    rows = balanced_rows(np.random.default_rng(0), labels, 10)
    assert np.bincount(labels[rows]).tolist() == [4, 2, 4]
    assert len(set(rows)) == 10
