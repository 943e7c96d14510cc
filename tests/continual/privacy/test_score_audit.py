"""This audit measures what each release of scores spends, and compares that with its share."""

import numpy as np
import pytest
from held_out import RHO, Rows

from continual.privacy import noise, scores
from continual.privacy.score_shares import AT_AGE, BINS, SHARES, TOTALS

RELEASES = [(split, purpose) for split, shares in SHARES.items() for purpose in shares]
MANY_GROUPS = tuple(f"g{number}" for number in range(500))


def measured_deviation(split, purpose):
    """The noise on the many cells of a period without rows."""
    nobody = Rows.random(0, 1, np.random.default_rng(0))
    seeds, groups = (range(50), ()) if "bins" in purpose else ([0], MANY_GROUPS)
    return np.std([nobody.scored(seed, split, groups).release(purpose).values for seed in seeds])


def largest_shift(split, purpose, rows_of_person):
    """The same seed gives the same noise, so the difference is what the added person moves."""
    base = Rows.random(30, 0.7, np.random.default_rng(1))
    base.person = np.arange(30) if rows_of_person > 1 else None
    before = base.scored(0, split, "fm").release(purpose).values
    shifts = []
    for is_right, group in ((True, "f"), (False, "m"), (False, "unlisted")):
        added = [[value] * rows_of_person for value in (1, is_right, group, 99)]
        more = Rows(
            *(
                None if own is None else np.r_[own, new]
                for own, new in zip(vars(base).values(), added, strict=True)
            )
        )
        shifts.append(np.linalg.norm(more.scored(0, split, "fm").release(purpose).values - before))
    return max(shifts)


def spent_over_share(split, purpose, rows_of_person):
    ratio = largest_shift(split, purpose, rows_of_person) / measured_deviation(split, purpose)
    return ratio**2 / 2 / (SHARES[split][purpose] * RHO)


@pytest.mark.parametrize("rows_of_person", [1, 40])
def test_the_worst_row_or_person_spends_each_releases_share_and_no_more(rows_of_person):
    for split, purpose in RELEASES:
        assert 0.85 < spent_over_share(split, purpose, rows_of_person) < 1.15, (split, purpose)


def test_all_the_releases_of_an_endless_run_fit_a_splits_budget():
    for split, shares in SHARES.items():
        assert 0.95 < sum(shares.values()) <= 1
        with pytest.raises(KeyError):
            Rows.random(5, 1, np.random.default_rng(0)).scored(split=split).release("one more")


@pytest.mark.parametrize("purpose", [TOTALS, AT_AGE[0], BINS])
def test_the_audit_finds_halved_noise_and_dropped_clipping(purpose, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(noise, "deviation_of", lambda *given: scores.deviation_of(*given) / 2)
        assert spent_over_share("test", purpose, 1) > 3
    monkeypatch.setattr(scores, "unit_weights", lambda rows, persons: np.ones(rows))
    assert spent_over_share("test", purpose, 40) > 1000
