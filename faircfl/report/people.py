"""The gaps between groups of people, over a variant's seeds.

Seeds split the same people again, so their counts are averaged, not added: ten seeds are no more
evidence than one test set.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from fairness import Audit
from fairness.groups import Gap, gaps, group_counts, overall_gap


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
    final = _mean_counts([result.final_log for result in audits], [])
    if (gap := overall_gap(final)) is None:
        return None
    rounds = _mean_counts([result.log[result.log["round"] > 0] for result in audits], ["round"])
    clients = _mean_counts([result.final_log for result in same_clients], ["client"])
    return GroupGaps(gap, group_counts(final, []), gaps(rounds, "round"), gaps(clients, "client"))


def _mean_counts(logs: Sequence[pd.DataFrame], by: list[str]) -> pd.DataFrame:
    counts = pd.concat([group_counts(log, by) for log in logs]).rename(columns={"label": "class"})
    return (counts.groupby([*by, "class", "group"]).sum() / len(logs)).reset_index()
