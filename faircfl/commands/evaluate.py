"""`faircfl evaluate` scores a finished run's model on labelled data that it has not seen."""

import argparse
import json
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from faircfl.commands.model_flags import add_data_flags, add_model_flags, opened_run, scored_file
from fairness.metrics import PERCENT
from fairness.wording import gap_detail, gap_headline, printable

if TYPE_CHECKING:
    import pandas as pd

    from faircfl.inference.evaluation import Evaluation

MAX_PRINTED_ROWS = 30
_TITLES = {"label": "Label", "client": "Client", "task": "Period", "group": "Group"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_model_flags(parser)
    add_data_flags(parser)
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")


def main(args: argparse.Namespace) -> int:
    """Print the scores: over all rows, and by label, client, period and group."""
    from faircfl.inference.evaluation import evaluate

    run = opened_run(args)
    inputs, predictions = scored_file(run, args, labelled=True)
    result = evaluate(run, inputs, predictions, args.file, args.positive)
    if args.json:
        print(json.dumps(_as_json(result), allow_nan=False))
    else:
        _print_tables(result)
    return 0


def _as_json(result: "Evaluation") -> dict[str, Any]:
    return {
        "rows": result.rows,
        **result.figures,
        "positive": result.positive,
        **{f"by_{role}": table.to_dict("index") for role, table in result.tables.items()},
        "gap": result.gap._asdict() if result.gap else None,
        "notes": [str(note) for note in result.notes],
    }


def _print_tables(result: "Evaluation") -> None:
    """Print the overall figures, each table that has several rows, the gap and the notes."""
    from faircfl.inference.evaluation import METRICS

    console = Console(markup=False, emoji=False, highlight=False)
    overall = Table("", "", "", box=None, show_header=False, pad_edge=False)
    overall.columns[1].justify = "right"
    overall.add_row("Rows", f"{result.rows:,}")
    for name, metric in METRICS.items():
        value = result.figures[name]
        if value is None:
            continue
        if not metric.higher_is_better:
            remark = "lower is better"
        elif name in ("sensitivity", "precision"):
            remark = f"for the label {result.positive!r}"
        else:
            remark = ""
        overall.add_row(metric.heading, metric.number(value), printable(remark))
    console.print(overall)
    for role, title in _TITLES.items():
        if role in result.tables and len(result.tables[role]) > 1:
            console.print(_accuracy_table(title, result.tables[role]))
    if result.gap and result.groups is not None:
        for sentences in (gap_headline(result.gap), gap_detail(result.gap, result.groups)):
            console.print(printable(sentences), soft_wrap=True)
    for note in result.notes:
        console.print(printable(str(note)), soft_wrap=True)


def _accuracy_table(title: str, rows: "pd.DataFrame") -> Table:
    """Format one of `Evaluation.tables`, or only its worst rows if it is long."""
    table = Table(title, box=box.SIMPLE_HEAD, pad_edge=False, caption_justify="left")
    for heading in ("Rows", "Accuracy (%)", "95% interval"):
        table.add_column(heading, justify="right")
    if len(rows) > MAX_PRINTED_ROWS:
        table.caption = f"The worst {MAX_PRINTED_ROWS} of {len(rows):,}; --json has all"
        rows = rows.nsmallest(MAX_PRINTED_ROWS, "accuracy")
    for name, count, accuracy, low, high in rows.itertuples():
        interval = f"{PERCENT.number(low)} to {PERCENT.number(high)}"
        table.add_row(
            printable(name or "(empty)"), f"{count:,}", PERCENT.number(accuracy), interval
        )
    return table
