"""The plain classifier of the run's model, as the controls use it."""

from collections.abc import Mapping

import numpy as np

from continual.methods.base import Setup
from continual.models.base import Classifier
from continual.runtime.seeding import seeded_layers
from continual.state import load_weights


def new_classifier(setup: Setup) -> Classifier:
    with seeded_layers(setup.seed, "model"):
        return Classifier(setup.architecture, setup.spec, setup.capacity)


def loaded_classifier(setup: Setup, weights: Mapping[str, np.ndarray]) -> Classifier:
    classifier = new_classifier(setup)
    load_weights(classifier, weights)
    return classifier.to(setup.device)
