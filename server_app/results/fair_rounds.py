"""This module counts fair rounds as far as privacy noise lets them be known."""

from fairness import Audit


def fair_bounds(audit: Audit, score: str, task: int | None = None) -> tuple[int, int]:
    """Return how many of `Audit.informative`'s rounds are surely fair, and how many may be."""
    if audit.intervals is None:
        fair = audit.informative(score, task).fair
        return fair, fair
    rounds = audit.rounds if task is None else audit.rounds[audit.rounds["task"] == task]
    judged = rounds[rounds["informative"] & rounds[score].notna()]
    is_fair = judged[[f"{score}_low", f"{score}_high"]] >= audit.thresholds.round_threshold
    surely, possibly = is_fair.sum()
    return int(surely), int(possibly)


def fair_rounds(audit: Audit, score: str, task: int | None = None) -> str:
    """Return the `fair_rounds_text` of one log's informative rounds, or of one task's."""
    return fair_rounds_text(*fair_bounds(audit, score, task), audit.informative(score, task).rounds)


def fair_rounds_text(surely: int, possibly: int, rounds: int) -> str:
    """Return a count such as `6 of 9`, or `2 to 6 of 9` where noise leaves it open."""
    fair = f"{surely:,}" if surely == possibly else f"{surely:,} to {possibly:,}"
    return f"{fair} of {rounds:,}"
