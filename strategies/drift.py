"""These functions warn that a client's new task is unlike its earlier ones."""

from collections.abc import Collection, Mapping, Sequence

import scipy  # its statistics take long to load, so they do on first use

from continual.data.names import listed
from strategies.screening import summed

# A drop must be worth acting on, and rare enough by chance for a year of many sites' months.
LEAST_DROP, CHANCE = 0.05, 0.001


def column_warnings(columns: Sequence[str], period: str | None) -> list[str]:
    """Return a warning that names the columns which a client found shifted, if there are any."""
    return [f"In {period}, these columns have shifted: {listed(columns)}."] if columns else []


def accuracy_warnings(
    before: tuple[int, int],
    preview: Mapping[str, tuple[int, int]],
    labels: Collection[str],
    period: str | None,
) -> list[str]:
    """Return a warning if the model does clearly worse on the new task than on the earlier ones.

    Args:
        before: the correct answers and the samples of the client's last evaluation.
        preview: the same counts on the new task before training on it, by logged class.
        labels: the new task's labels.
        period: the new task's name.
    """
    # A class is logged under its bare label only when it is new, and that is no drift.
    returning = [tally for name, tally in preview.items() if name not in labels]
    right, total = summed(returning)
    if not (total and before[1]):
        return []
    was, now = before[0] / before[1], right / total
    table = [[right, total - right], [before[0], before[1] - before[0]]]
    if (
        was - now < LEAST_DROP
        or scipy.stats.fisher_exact(table, alternative="less").pvalue > CHANCE
    ):
        return []
    return [f"In {period}, accuracy before training fell to {now:.0%}, from {was:.0%} until then."]
