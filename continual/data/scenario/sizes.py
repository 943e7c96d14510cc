"""This module gives simulated clients sizes of their own, under `scenario.samples_per_class`."""

from collections.abc import Sequence

import numpy as np

from continual.runtime.seeding import numpy_generator
from faircfl.config.schema import Scenario
from faircfl.core.notes import Note


def client_size(client: str, scenario: Scenario, seed: int) -> int:
    """Return how many training samples a client has of each of its classes, which is log-normal."""
    assert scenario.samples_per_class is not None
    factor = numpy_generator(seed, "size", client).lognormal(sigma=scenario.size_spread)
    return max(1, round(scenario.samples_per_class * factor))


def rows_by_size(
    rows: np.ndarray, holders: Sequence[str], name: str, scenario: Scenario, seed: int
) -> dict[str, np.ndarray]:
    """Return for each holder of a class as many of its training rows as the holder's size.

    No holder gets a row twice, or more rows than there are. If the rows run out, they go round
    again, so that a class can be common among the clients however rare it is in the data.

    Args:
        rows: all the training rows of the class.
        holders: the clients that hold it.
        name: the class's name, from which the order of its rows derives.
        scenario: gives the median size, and the spread of the sizes.
        seed: the run's seed.
    """
    shuffled = numpy_generator(seed, "deal", name).permutation(rows)
    taken, start = {}, 0
    for holder in holders:
        size = min(client_size(holder, scenario, seed), len(rows))
        taken[holder] = shuffled.take(np.arange(start, start + size), mode="wrap")
        start += size
    return taken


def sizes_note(uses: np.ndarray) -> Note:
    """Return a note on how the sizes use the data, given how many clients have each sample."""
    text = (
        f"At the sizes that scenario.samples_per_class gives them, the clients hold "
        f"{np.count_nonzero(uses):,} of the {len(uses):,} training samples."
    )
    if shared := np.count_nonzero(uses > 1):
        text += (
            f" Some classes have too few to go round, so several clients hold {shared:,} of them."
        )
    return Note(text)
