"""This package holds a report's numbers: it loads runs, sorts them and compares them."""

from faircfl.report.study.loading import load_study, study_of_log
from faircfl.report.study.study import Study

__all__ = ["Study", "load_study", "study_of_log"]
