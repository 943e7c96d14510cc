"""Warnings that a client's new task is unlike its earlier ones."""

from collections.abc import Collection, Mapping, Sequence

import scipy  # its statistics take long to load, so they do on first use

from continual.data.names import listed

# A drop must be worth acting on, and rare enough by chance for a year of many sites' months.
LEAST_DROP, CHANCE = 0.05, 0.001


def of_columns(columns: Sequence[str], period: str | None) -> list[str]:
    return [f"In {period}, these columns have shifted: {listed(columns)}."] if columns else []


def of_accuracy(
    before: tuple[int, int],
    preview: Mapping[str, tuple[int, int]],
    labels: Collection[str],
    period: str | None,
) -> list[str]:
    """`before` is the correct and all answers of the client's last evaluation."""
    # A class is logged under its bare label only when it is new, and that is no drift.
    returning = [tally for name, tally in preview.items() if name not in labels]
    right, total = map(sum, zip((0, 0), *returning, strict=True))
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
