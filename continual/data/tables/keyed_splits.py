"""This module puts rows into training, validation or test by a keyed hash, in any format.

What is hashed is a *unit*: a person, or else one row with its number among identical rows. So no
row's split depends on any other row, or on the order of a file.
"""

import hashlib

import numpy as np
import pandas as pd

from continual.data.samples import TEST, TRAIN, VALIDATION
from continual.data.splitting import TEST_SHARE, VALIDATION_SHARE
from continual.data.tables.rules import current_secret_key


def row_units(digests: np.ndarray) -> np.ndarray:
    """Return 64 bits for each row, from its digest and its number among rows with that digest."""
    repeats = pd.Series(digests).groupby(digests).cumcount().to_numpy(np.uint64)
    return mixed(digests + mixed(repeats))


def keyed_draws(units: np.ndarray, seed: int) -> np.ndarray:
    """Return a number from 0 to 1 for each unit, which nobody can foresee without the key.

    The run's `seed` gives the key, except at a real site that keeps its own.
    """
    secret_key = current_secret_key()
    key = secret_key() if secret_key else hashlib.sha256(f"split {seed}".encode()).digest()
    keyed, data, hashes = hashlib.blake2s(key=key, digest_size=4), units.tobytes(), bytearray()
    for start in range(0, len(data), 8):
        one = keyed.copy()
        one.update(data[start : start + 8])
        hashes += one.digest()
    return np.frombuffer(hashes, "<u4") / 2**32


def roles_of(draws: np.ndarray) -> np.ndarray:
    """Return the split that each of the `keyed_draws` stands for, as `Samples.roles` has it."""
    roles = np.full(len(draws), TRAIN)
    roles[draws < TEST_SHARE + VALIDATION_SHARE] = VALIDATION
    roles[draws < TEST_SHARE] = TEST
    return roles


def mixed(bits: np.ndarray) -> np.ndarray:
    """Scramble 64-bit numbers one to one, by the last step of the generator SplitMix64."""
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> 31)
