"""This package says in plain words what a setting's runs show, and no more than they show."""

from faircfl.report.verdict.verdict import Verdict, judge

__all__ = ["Verdict", "judge"]
