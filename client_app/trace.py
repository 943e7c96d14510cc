"""A trace is a table with a row for each round in which a simulated client is reachable."""

import re
from collections.abc import Sequence
from itertools import pairwise

from continual.data.files import existing_path
from continual.data.tables.cells import Column, as_name
from continual.data.tables.formats import read_cells
from faircfl.core.errors import UserError

OPTION = "scenario.trace"

# For each round and reachable client: its task, or None to follow the schedule.
Trace = dict[tuple[int, str], int | None]


def read_trace(path: str, clients: Sequence[str]) -> Trace:
    """Read the trace at `path`, which may name only these clients."""
    file = existing_path(path, "a table of rounds and clients", OPTION)
    cells = read_cells(file, "round", option=OPTION, encoding_option=None)
    rounds = _whole_numbers(cells.column("round", OPTION))
    column = cells.column("client", OPTION)
    known = set(clients)
    for value in column.values:
        if as_name(value) not in known:
            raise column.error(value, f"is not a client; their names are like {clients[0]!r}")
    tasks: Sequence[int | None] = [None] * len(rounds)
    if "task" in cells.columns:
        tasks = _whole_numbers(cells.columns["task"])
    trace: Trace = {}
    for round_, client, task, line in zip(
        rounds, column.strings(as_name), tasks, column.lines, strict=True
    ):
        if trace.setdefault((round_, client), task) != task:
            raise UserError(f"{path}, line {line}: {client} has two tasks in round {round_}")
    in_order = sorted((client, round_, task or 0) for (round_, client), task in trace.items())
    for (client, _, before), (following, round_, task) in pairwise(in_order):
        if client == following and task < before:
            raise UserError(f"{path}: {client} goes back to task {task} in round {round_}")
    return trace


def _whole_numbers(column: Column) -> list[int]:
    for value in column.values:
        if not re.fullmatch(r"0*[1-9][0-9]{0,8}", as_name(value)):
            raise column.error(value, "is not a whole number from 1")
    return [int(text) for text in column.strings(as_name)]
