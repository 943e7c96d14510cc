"""This is the server's half of calibration: it picks whom to ask for margins, and fits them."""

from collections.abc import Collection, Mapping, Sequence
from typing import get_args

from client_app.protocol import Evaluation, Owner
from continual import calibration
from continual.data.splitting import TEST_SHARE, VALIDATION_SHARE
from continual.runtime.seeding import numpy_generator
from strategies.federation_state import Member

MOST_CLIENTS, MOST_HISTOGRAMS = 200, 10_000


def clients_to_calibrate(present: Collection[str], classes: int, seed: int) -> set[str]:
    """Return a random sample of the clients. Each sends a histogram for each of the `classes`."""
    count = min(MOST_CLIENTS, max(1, MOST_HISTOGRAMS // max(classes, 1)))
    return set(numpy_generator(seed, "calibration").permutation(sorted(present))[:count].tolist())


def fit_calibrations(
    answers: Sequence[Evaluation], members: Mapping[str, Member]
) -> dict[Owner, calibration.Calibration]:
    """Return a calibration for the shared and the personal model, where there are margins."""
    # Simulated clients may all hold the same validation samples, which must not count many times.
    training_samples = sum(sum(member.samples.values()) for member in members.values())
    most_samples = training_samples * VALIDATION_SHARE / (1 - VALIDATION_SHARE - TEST_SHARE)
    fitted = {
        owner: calibration.fit_calibration(
            (each.margins.get(owner, {}) for each in answers), most_samples
        )
        for owner in get_args(Owner)
    }
    return {owner: found for owner, found in fitted.items() if found}
