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
        weights: the parameters and buffers by name, as `weights_of` or a gradient method gives
            them. Frozen parameters may be left out, and then keep their initial values.

    Raises:
        RuntimeError: if a parameter that trains is missing, or if an array does not fit.
    """
    classifier = new_classifier(setup)
    parameters = classifier.named_parameters(remove_duplicate=False)
    frozen = {name: each.numpy() for name, each in parameters if not each.requires_grad}
    load_weights(classifier, {**frozen, **weights})
    return classifier.to(setup.device)
