"""This module decides which tables of variants a report has, and which columns each one shows.

A figure that none of them shows is in `runs.csv`, and can be asked for as a column.
"""

from collections.abc import Iterator
from dataclasses import replace

from faircfl.report.links import joined
from faircfl.report.study import Study
from faircfl.report.study.columns import GATED, INFORMATIVE_SHARES, METRICS, with_companions
from faircfl.report.study.comparisons import NOT_RESULTS
from faircfl.report.tables.table import Table
from faircfl.report.tables.variants import TableMaker
from fairness.bins import DETECTION_METRICS
from fairness.scores import SCORES
from server_app.results.held_out_figures import HELD_OUT_METRICS

_WORST_CLIENT, _WORST_TENTH = "worst_client_accuracy", "worst_tenth_accuracy"
_LEVELS = ("average_accuracy", _WORST_CLIENT, _WORST_TENTH, "worst_tenth_over_time", "longest_wait")
_ACCURACY = (
    "average_accuracy",
    _WORST_CLIENT,
    "spread",
    "backward_transfer",
    "peak_forgetting",
    "relative_accuracy",
    "pooled_balanced_accuracy",
    *DETECTION_METRICS,
)
_COST = ("average_accuracy", "longest_wait", "jain_index", "steps", "seconds", "bytes")
_GRID = (
    "average_accuracy",
    "backward_transfer",
    "relative_accuracy",
    _WORST_CLIENT,
    "longest_wait",
    *INFORMATIVE_SHARES,
)


def setting_tables(study: Study, setting: str) -> dict[str, Table]:
    """Return every table of one setting's variants, by key. An empty table is left out."""
    maker = TableMaker(study, study.variants_in(setting))
    tables = [*_overview(maker), *_as_in_the_thesis(maker)]
    tables.append(maker.means("cost", "Participation and cost", maker.defined(_COST)))
    caution, caveat = study.easier_alone(setting) or "", study.caveat(setting)
    return {
        table.key: replace(table, note=joined([table.note, caution]), caveat=caveat)
        for table in tables
        if table.rows and table.metrics
    }


def grid_table(study: Study) -> Table:
    """Return all settings in one table, for reading only: nothing is tested across them."""
    maker = TableMaker(study, study.variants)
    held_out = maker.defined(name for name in HELD_OUT_METRICS if name in study.metrics)
    columns = with_companions(study.columns or [*held_out, *_GRID])
    table = maker.means("grid", "All settings", columns)
    note = joined([table.note, "Rows from different data sets or scenarios are not comparable."])
    return replace(table, note=note, caveat=study.caveat())


def _overview(maker: TableMaker) -> Iterator[Table]:
    """Yield the user's columns, or else the main figures, as means and as differences."""
    study = maker.study
    primary = [study.primary] if study.primary else []
    own = maker.defined(name for name in study.metrics if name not in METRICS)
    levels = maker.defined(_LEVELS)
    if study.runs[_WORST_TENTH].equals(study.runs[_WORST_CLIENT]):  # as with up to ten clients
        levels = [name for name in levels if name != _WORST_TENTH]
    tested = [*primary, *levels, *INFORMATIVE_SHARES, *own]
    shown = [*tested, *maker.defined(["clients_left_behind", "gain", "equalised_odds_gap"])]
    if study.columns:
        shown = study.columns
        tested = [*primary, *(name for name in shown if name not in NOT_RESULTS)]
    yield maker.means("overview", "At a glance", with_companions(shown))
    yield maker.paired("overview-paired", with_companions(tested))


def _as_in_the_thesis(maker: TableMaker) -> Iterator[Table]:
    """Yield the final accuracy, and each score's share of all rounds with a column for a task."""
    title = "Final accuracy"
    if positive := maker.study.runs_of(maker.variants[0])[0].results.positive:
        title += f", and finding the label {positive!r}"
    yield maker.means("accuracy", title, maker.defined(_ACCURACY), with_stars=True)
    for score in SCORES:
        if tasks := maker.by_task(score):
            title = f"Fair rounds by {score.upper()} (%), of all rounds"
            columns = with_companions([*tasks, score, score + GATED])
            yield maker.means(score, title, columns, with_stars=True)
