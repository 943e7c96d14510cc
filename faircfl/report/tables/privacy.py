"""This module lays out the table of what privacy cost."""

import pandas as pd

from faircfl.report.study import Study
from faircfl.report.study.comparisons import MIN_SEEDS
from faircfl.report.study.privacy_costs import privacy_costs
from faircfl.report.tables.table import Cell, Row, Table
from faircfl.report.tables.variants import difference_cell
from fairness.metrics import PERCENT

_NOTE = (
    "Each private variant is paired by seed with the one that differs only in having no noise. The "
    "worst-served client is each run's least accurate, and a group's accuracy is over all its test "
    "samples. Brackets are 95% intervals, uncorrected. ▲ and ▼ need p < 0.05 after Holm's "
    f"correction over this table, and {MIN_SEEDS} or more seeds. Personal models learn from exact "
    "rows, and only a real private run leaves them out of its scores. So a simulation that has "
    "them understates what the shared model loses, and a real run overstates what a site loses."
)
_HEADINGS = ["Seeds", "Without privacy (%)", "With it (%)", "Change (points)"]


def privacy_cost_table(study: Study, setting: str) -> Table | None:
    """Tabulate a setting's `privacy_costs`, or return None if it has none."""
    if not (costs := privacy_costs(study, setting)):
        return None
    rows = [
        Row(
            f"{cost.variant}: {cost.whose}",
            [
                Cell(str(cost.pairs)),
                Cell(PERCENT.number(cost.exact)),
                Cell(PERCENT.number(cost.private)),
                difference_cell(cost, PERCENT),
            ],
        )
        for cost in costs
    ]
    return Table(
        key="privacy-cost",
        title="What privacy cost",
        note=_NOTE,
        headings=_HEADINGS,
        rows=rows,
        row_heading="Variant, and whose accuracy",
        data=pd.DataFrame(costs),
        caveat=study.caveat(setting),
    )
