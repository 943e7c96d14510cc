"""Turns run folders into pandas tables (`load_study`) and one page (`write_report`)."""

from faircfl.report.page import write_log_report, write_report
from faircfl.report.study import Run, Study, load_study

__all__ = ["Run", "Study", "load_study", "write_log_report", "write_report"]
