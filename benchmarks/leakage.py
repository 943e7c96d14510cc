"""This benchmark asks whether a kept generator's mixture reveals which samples trained it."""

import numpy as np
from sklearn.metrics import roc_auc_score

from continual.methods.fedcil.method import FedCIL
from continual.methods.fedcil.mixture import Mixture, fit_mixture
from continual.methods.fedcil.options import RANDOM_INPUTS
from faircfl.config import plugins
from faircfl.config.compose import compose

SIZES = (20, 100, 400, 1600)
CLASSES = 10  # the digits, which have enough samples for every size


def main(emnist: list[str]) -> None:
    """Print the AUROC of a membership test, as a mean over the classes. Chance is 0.5."""
    config = compose(["data=emnist", "data.encoder=edges", *emnist]).config
    dataset = plugins.load(config, "data").load(0)
    mean, deviation = dataset.train.x.mean(0), dataset.train.x.std(0)
    rng = np.random.default_rng(0)
    for components in (FedCIL.components, 1):
        for size in SIZES:
            aurocs = []
            for label in range(CLASSES):
                members, others = (
                    rng.permutation((split.x[split.y == label] - mean) / deviation)[:size]
                    for split in (dataset.train, dataset.test)
                )
                aurocs.append(_membership_auroc(members, others, components, rng))
            print(f"components={components}, {size} samples a class: AUROC {np.mean(aurocs):.2f}")


def _membership_auroc(
    members: np.ndarray, others: np.ndarray, components: int, rng: np.random.Generator
) -> float:
    """Fit a mixture to the members, and return how well nearness to it tells them from others."""
    mixture = fit_mixture(members, np.zeros(len(members), np.int64), components, RANDOM_INPUTS, rng)
    is_member = np.repeat([1, 0], [len(members), len(others)])
    return float(roc_auc_score(is_member, -_distance(mixture, np.concatenate([members, others]))))


def _distance(mixture: Mixture, x: np.ndarray) -> np.ndarray:
    """Return each sample's distance from the nearest plane that a component's axes span."""
    distances = []
    for mean, axes in zip(mixture.means, mixture.axes, strict=True):
        residuals = (x - mean) - (x - mean) @ np.linalg.pinv(axes) @ axes
        distances.append(np.linalg.norm(residuals, axis=1))
    return np.min(distances, axis=0)
