"""This module measures the gaps between groups of people over a variant's seeds.

Seeds split the same people again, so their counts are averaged, not added: ten seeds are no more
evidence than one test set.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from fairness import Audit
from fairness.groups import Gap, gaps, named_gaps, overall_gap


@dataclass(frozen=True, eq=False)
class GroupGaps:
    """Group gaps say how one variant serves the groups of people.

    Attributes:
        gap: the gap in all clients' last evaluations together.
        counts: the mean counts behind it: label, group, correct, total.
        by_round: the fields of `Gap` for each round.
        by_client: the `named_gaps` at each client's last evaluation.
    """

    gap: Gap
    counts: pd.DataFrame
    by_round: pd.DataFrame
    by_client: pd.DataFrame


def group_gaps(audits: Sequence[Audit], same_clients: Sequence[Audit]) -> GroupGaps | None:
    """Return the gaps in the seeds' mean counts; None unless every seed has groups to compare.

    Args:
        audits: the audit of each seed.
        same_clients: those of them in which a name means the same client.
    """
    if not all(result.gap for result in audits):
        return None
    counts = _mean_counts([result.groups for result in audits], [])
    labels = {label for result in audits for label in result.labels}
    gap = overall_gap(counts, labels)
    if gap is None:
        return None
    round_counts = _mean_counts([result.round_groups for result in audits], ["round"])
    client_counts = _mean_counts([result.client_groups for result in same_clients], ["client"])
    by_client = named_gaps(client_counts, "client", labels)
    return GroupGaps(gap, counts, gaps(round_counts, "round", labels), by_client)


def _mean_counts(counts: Sequence[pd.DataFrame], by: list[str]) -> pd.DataFrame:
    cells = pd.concat(counts).groupby([*by, "label", "group"])
    means = cells.sum() / len(counts)
    if "noise" in means:  # a seed in which a cell was lost in the noise makes it no surer
        means["noise"] = cells["noise"].mean()
    return means.reset_index()
