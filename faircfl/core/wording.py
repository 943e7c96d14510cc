"""This module words the small phrases that messages in every package share."""


def counted(number: int, noun: str, plural_ending: str = "s") -> str:
    """Return a number with its noun, such as `1 seed` or `2 seeds`."""
    return f"{number:,} {noun}{'' if number == 1 else plural_ending}"
