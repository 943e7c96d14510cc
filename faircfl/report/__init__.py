"""This package turns run folders into pandas tables (`load_study`) and a page (`write_report`).

`study` holds the numbers. `verdict`, `tables`, `plots`, `run_view` and `client_view` each present
them in one way, and `page` puts those together.
"""

from faircfl.report.page import write_log_report, write_report
from faircfl.report.study import Study, load_study

__all__ = ["Study", "load_study", "write_log_report", "write_report"]
