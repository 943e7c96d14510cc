"""How well a kept generator's mixture tells its own training samples from others of their class."""

import numpy as np
from sklearn.metrics import roc_auc_score

from continual.methods.fedcil.method import RANDOM_INPUTS, FedCIL
from continual.methods.fedcil.mixture import Mixture, fit_mixture
from faircfl.config import plugins
from faircfl.config.compose import compose

SIZES = (20, 100, 400, 1600)
CLASSES = 10  # the digits, which have enough samples for every size


def closeness(mixture: Mixture, x: np.ndarray) -> np.ndarray:
    """Minus each sample's distance from the nearest plane that a component's axes span."""
    distances = []
    for mean, axes in zip(mixture.means, mixture.axes, strict=True):
        outside = (x - mean) - (x - mean) @ np.linalg.pinv(axes) @ axes
        distances.append(np.linalg.norm(outside, axis=1))
    return -np.min(distances, axis=0)


def main(data: list[str]) -> None:
    dataset = plugins.load(
        compose(["data=emnist", "data.encoder=edges", *data]).config, "data"
    ).load(0)
    mean, deviation = dataset.train.x.mean(0), dataset.train.x.std(0)
    rng = np.random.default_rng(0)
    for components in (FedCIL.components, 1):
        for size in SIZES:
            scores = []
            for label in range(CLASSES):
                inside, outside = (
                    rng.permutation((split.x[split.y == label] - mean) / deviation)[:size]
                    for split in (dataset.train, dataset.test)
                )
                labels = np.zeros(len(inside), np.int64)
                mixture = fit_mixture(inside, labels, components, RANDOM_INPUTS, rng)
                was_used = np.repeat([1, 0], [len(inside), len(outside)])
                near = closeness(mixture, np.concatenate([inside, outside]))
                scores.append(roc_auc_score(was_used, near))
            print(f"components={components}, {size} samples a class: AUROC {np.mean(scores):.2f}")
