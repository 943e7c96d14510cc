"""The server's half of calibration: whom the last round asks for margins, and the fit to them."""

from collections.abc import Collection, Mapping
from typing import get_args

from client_app.messages import Evaluation, Owner
from continual import calibration
from continual.data.splitting import TEST_SHARE, VALIDATION_SHARE
from continual.seeding import numpy_generator
from strategies.federation_state import Member

# A client's counts grow with the classes, so fewer clients are asked when there are many.
MOST_CLIENTS, MOST_HISTOGRAMS = 200, 10_000


def whom_to_ask(present: Collection[str], classes: int, seed: int) -> set[str]:
    count = min(MOST_CLIENTS, max(1, MOST_HISTOGRAMS // max(classes, 1)))
    return set(numpy_generator(seed, "calibration").permutation(sorted(present))[:count].tolist())


def calibrations(
    answers: Mapping[str, Evaluation], members: Mapping[str, Member]
) -> dict[Owner, calibration.Calibration]:
    # Simulated clients may all hold the same validation samples, which must not count many times.
    trained = sum(sum(member.samples.values()) for member in members.values())
    most = trained * VALIDATION_SHARE / (1 - VALIDATION_SHARE - TEST_SHARE)
    fitted = {
        owner: calibration.fit((each.margins.get(owner, {}) for each in answers.values()), most)
        for owner in get_args(Owner)
    }
    return {owner: found for owner, found in fitted.items() if found}
