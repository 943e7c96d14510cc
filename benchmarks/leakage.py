"""This benchmark asks whether what a site sends reveals which samples trained it.

It attacks a kept generator's mixture, with privacy and without, and the noisy sums themselves.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from sklearn.metrics import roc_auc_score

from continual.data.scaling import prepare_inputs, public_scaling
from continual.data.types import Spec
from continual.methods.fedcil.method import FedCIL
from continual.methods.fedcil.mixture import fit_mixture
from continual.methods.fedcil.options import RANDOM_INPUTS
from continual.privacy.budget import rho_of
from continual.privacy.clipping import clipped
from continual.privacy.counts import noisy_counts
from continual.privacy.noise import SeededNoise
from continual.privacy.stand_in import draw_stand_in
from continual.privacy.sums import NoisySums, noisy_sums
from faircfl.config import plugins
from faircfl.config.compose import compose

SIZES = (5, 20, 100, 400, 1600)
CLASSES = 10  # the digits, which have enough samples for every size
EPSILON = 3.0

# Given the members and other samples, an attack scores them all. Higher means likelier a member.
Attack = Callable[[np.ndarray, np.ndarray], np.ndarray]


def main(emnist: list[str]) -> None:
    """Print the AUROC of each membership test, as a mean over the classes. Chance is 0.5."""
    config = compose(["data=emnist", "data.encoder=edges", *emnist]).config
    dataset = plugins.load(config, "data").load(0)
    spec, rng = dataset.spec, np.random.default_rng(0)
    for name, attack in _attacks(spec, rng):
        for size in SIZES:
            aurocs = []
            for label in range(CLASSES):
                members, others = (
                    prepare_inputs(
                        spec,
                        rng.permutation(split.x[split.y == label])[:size],
                        public_scaling(spec),
                    )
                    for split in (dataset.train, dataset.test)
                )
                is_member = np.repeat([1, 0], [len(members), len(others)])
                aurocs.append(roc_auc_score(is_member, attack(members, others)))
            print(f"{name}, {size} samples a class: AUROC {np.mean(aurocs):.2f}")


def _attacks(spec: Spec, rng: np.random.Generator) -> Iterator[tuple[str, Attack]]:
    for components in (FedCIL.components, 1):
        yield f"exact, components={components}", partial(_on_exact_mixture, components, rng)
    yield f"epsilon={EPSILON:g}, the stand-in's mixture", partial(_on_private_mixture, spec, rng)
    yield f"epsilon={EPSILON:g}, the noisy sums", partial(_on_noisy_sums, spec, rng)


def _on_exact_mixture(
    components: int, rng: np.random.Generator, members: np.ndarray, others: np.ndarray
) -> np.ndarray:
    return _nearness(members, np.concatenate([members, others]), components, rng)


def _on_private_mixture(
    spec: Spec, rng: np.random.Generator, members: np.ndarray, others: np.ndarray
) -> np.ndarray:
    stand_in, _ = draw_stand_in(spec, _release(spec, members, rng), rng)
    return _nearness(stand_in, np.concatenate([members, others]), FedCIL.components, rng)


def _on_noisy_sums(
    spec: Spec, rng: np.random.Generator, members: np.ndarray, others: np.ndarray
) -> np.ndarray:
    """Score each sample by how far the sums lean its way, as a server that has the sample would."""
    sums, x = _release(spec, members, rng), np.concatenate([members, others])
    # The attacker knows what is typical of the class, which these samples stand for.
    offsets = clipped(x - sums.centres[0], sums.radius)
    count, mean, products = sums.counts[0], offsets.mean(0), offsets.T @ offsets / len(x)
    excess_total = (sums.totals[0] - count * mean) / sums.total_noise**2
    excess_products = (sums.product_matrix() - count * products) / (2 * sums.product_noise**2)
    scores: np.ndarray = offsets @ excess_total + ((offsets @ excess_products) * offsets).sum(1)
    return scores


def _release(spec: Spec, members: np.ndarray, rng: np.random.Generator) -> NoisySums:
    y, rho, noise = np.zeros(len(members), np.int64), rho_of(EPSILON), SeededNoise(rng)
    return noisy_sums(spec, members, y, None, noisy_counts(y, None, 1, rho, noise), rho, noise)


def _nearness(
    fitted_to: np.ndarray, x: np.ndarray, components: int, rng: np.random.Generator
) -> np.ndarray:
    """Fit a mixture, and return minus each sample's distance from its nearest component's plane."""
    labels = np.zeros(len(fitted_to), np.int64)
    mixture = fit_mixture(fitted_to, labels, components, RANDOM_INPUTS, rng)
    distances = []
    for mean, axes in zip(mixture.means, mixture.axes, strict=True):
        residuals = (x - mean) - (x - mean) @ np.linalg.pinv(axes) @ axes
        distances.append(np.linalg.norm(residuals, axis=1))
    return np.asarray(-np.min(distances, axis=0))
