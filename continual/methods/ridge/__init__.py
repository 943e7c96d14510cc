"""A classifier in closed form, which equals joint training on its features in any order."""

from continual.methods.ridge.method import Ridge, TunedRidge

__all__ = ["Ridge", "TunedRidge"]
