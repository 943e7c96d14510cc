"""This package lays a study out as tables of text, and exports them as CSV and LaTeX."""

from faircfl.report.tables.clients import client_tables, left_behind_table
from faircfl.report.tables.privacy import privacy_cost_table
from faircfl.report.tables.selection import grid_table, setting_tables
from faircfl.report.tables.table import Table

__all__ = [
    "Table",
    "client_tables",
    "grid_table",
    "left_behind_table",
    "privacy_cost_table",
    "setting_tables",
]
