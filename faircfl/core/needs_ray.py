"""This module checks that Ray is installed. Flower leaves it out where it has no build."""

from importlib.util import find_spec

from faircfl.core.errors import UserError


def has_ray() -> bool:
    """Return whether Ray is installed, without importing it."""
    return find_spec("ray") is not None


def require_ray(feature: str, advice: str) -> None:
    """Raise a `UserError` if Ray is not installed.

    Args:
        feature: what the user asked for, such as `engine=ray`.
        advice: how to do without Ray, as the first half of a sentence.
    """
    if not has_ray():
        raise UserError(
            f"{feature} needs Ray, which is not installed. {advice}, or install faircfl under "
            "Python 3.11 to 3.14 (on Windows, 3.11 or 3.12)"
        )
