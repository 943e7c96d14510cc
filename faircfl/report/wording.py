"""This module words the small phrases that the verdict, the tables and the page share."""

from fairness.metrics import PERCENT


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, such as `1 seed` or `2 seeds`."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def interval(low: float, high: float, signed: bool = False) -> str:
    """Return an interval of shares in percent, such as `61.0 to 68.5`."""
    return f"{PERCENT.number(low, signed)} to {PERCENT.number(high, signed)}"
