"""This module builds the run's model as a plain classifier."""

from collections.abc import Mapping

import numpy as np

from continual.methods.base import Setup
from continual.models.base import Classifier
from continual.runtime.seeding import seeded_layers
from continual.state import load_weights


def new_classifier(setup: Setup) -> Classifier:
    """Return the run's untrained classifier, on the CPU.

    It has `setup.capacity` outputs. Its weights follow from the seed, so every call gives the same.
    """
    with seeded_layers(setup.seed, "model"):
        return Classifier(setup.architecture, setup.spec, setup.capacity)


def loaded_classifier(setup: Setup, weights: Mapping[str, np.ndarray]) -> Classifier:
    """Return the run's classifier with the given weights, on the setup's device.

    Args:
        setup: the run's constants.
        weights: all parameters and buffers by name, as `weights_of` gives them.
    """
    classifier = new_classifier(setup)
    load_weights(classifier, weights)
    return classifier.to(setup.device)
