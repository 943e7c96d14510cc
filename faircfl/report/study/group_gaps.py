"""The gaps between groups of people, over a variant's seeds.

Seeds split the same people again, so their counts are averaged, not added: ten seeds are no more
evidence than one test set.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from fairness import Audit
from fairness.groups import Gap, gaps, overall_gap


@dataclass(frozen=True, eq=False)
class GroupGaps:
    """`counts` has label, group, correct and total. The other tables have the fields of `Gap`."""

    gap: Gap
    counts: pd.DataFrame
    by_round: pd.DataFrame
    by_client: pd.DataFrame


def group_gaps(audits: Sequence[Audit], same_clients: Sequence[Audit]) -> GroupGaps | None:
    """None without groups. `same_clients` are the audits in which a name means one client."""
    if not all(result.gap for result in audits):
        return None
    final = _mean([result.groups for result in audits], [])
    if (gap := overall_gap(final)) is None:
        return None
    by_round = gaps(_mean([result.round_groups for result in audits], ["round"]), "round")
    by_client = gaps(_mean([result.client_groups for result in same_clients], ["client"]), "client")
    return GroupGaps(gap, final, by_round, by_client)


def _mean(counts: Sequence[pd.DataFrame], by: list[str]) -> pd.DataFrame:
    return (pd.concat(counts).groupby([*by, "label", "group"]).sum() / len(counts)).reset_index()
