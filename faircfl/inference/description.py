"""This module makes an export's `inputs.json`, from which `standalone` builds the model's input."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from continual.data.encoders.checkpoint import EDGES, UNPINNED, Checkpoint
from continual.data.encoders.embedding import pooling_of
from continual.data.schema.layout import Layout
from continual.data.schema.statement import Kind
from continual.data.tables.hashed.categories import commonest_code
from faircfl.inference.export_folder import Source
from faircfl.inference.finished import FinishedRun
from faircfl.inference.graph import Graph
from faircfl.inference.table_layout import TableLayout


def describe_inputs(run: FinishedRun, graph: Graph, owners: Sequence[str | None]) -> dict[str, Any]:
    """Return the contents of `inputs.json`. `owners` says whose each of the graph's models is."""
    spec, data = graph.input_spec, run.config.data
    description: dict[str, Any] = {
        "labels": graph.labels,
        "output": graph.output_name,
        "x": {"kind": spec.kind, "shape": spec.raw_shape},
        "source": asdict(Source(run.id, run.number)),
    }
    if graph.takes_client:
        numbers = {client: number for number, client in enumerate(owners) if client}
        description["client"] = {"column": data["client"], "numbers": numbers}
    if data.get("encoder") not in (None, EDGES):
        description["encoder"] = _pretrained_encoder(run)
    if run.takes_images:
        description["bits"] = run.agreement.spec.bits
        return description
    layout = TableLayout.of(run)
    if layout.text is not None:
        description["text"] = {"column": layout.text, "vocabulary": spec.vocabulary or None}
    table = run.agreement.spec.table
    description["columns"] = (
        _schema_columns(table, layout) if table else _hashed_columns(run, layout)
    )
    if table and layout.width:
        description["schema"] = {"dates": table.schema.dates}
    return description


def _pretrained_encoder(run: FinishedRun) -> dict[str, Any]:
    """Describe the encoder that the user must run first, since it is not in the graph."""
    checkpoint = Checkpoint.parse(run.config.data["encoder"])
    encoder = {"name": checkpoint.name}
    if Path(checkpoint.name).is_absolute():
        encoder["name"] = Path(checkpoint.name).name  # an export must not show this machine's paths
    elif checkpoint.revision and checkpoint.revision != UNPINNED:
        encoder["revision"] = checkpoint.revision
    if run.takes_images:
        return {**encoder, "images": run.image_shape, "size": run.config.encoder_size}
    pooling = pooling_of(run.agreement.spec)
    return {**encoder, "word_pieces": run.config.data["length"], "pooling": pooling}


def _schema_columns(table: Layout, layout: TableLayout) -> list[dict[str, Any]]:
    """Describe each column that a model with a schema uses, in the order of their features."""
    columns, described = [], table.schema.by_key
    for name, place in layout.numbers.items():
        own = described[name]
        column = {"name": name, "at": place, "kind": own.kind, "binary": own.kind is Kind.BINARY}
        column["may_be_empty"] = table.rooms[place].marks(own)
        if own.kind is Kind.CATEGORY:
            column["categories"] = own.categories
        columns.append(column)
    return columns


def _hashed_columns(run: FinishedRun, layout: TableLayout) -> list[dict[str, Any]]:
    """Describe each column of a model that has no schema, in the order of their features."""
    columns: list[dict[str, Any]] = [
        {"name": name, "at": place, "binary": place not in run.agreement.spec.scaled}
        for name, place in layout.numbers.items()
    ]
    for name, place in layout.categories.items():
        width = place.stop - place.start
        column = {"name": name, "at": place.start, "width": width}
        if seen := run.categories.get(name):
            column |= {"seen": list(seen), "commonest": commonest_code(seen, width).tolist()}
        columns.append(column)
    return sorted(columns, key=lambda column: column["at"])
