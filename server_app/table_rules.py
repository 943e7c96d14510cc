"""This module finds the rules by which a run reads tables, and keeps a copy of its schema."""

from dataclasses import replace
from pathlib import Path

from continual.data.schema.file import read_schema, schema_text
from continual.data.schema.layout import Layout
from continual.data.schema.statement import Schema
from continual.data.tables.hashed.reader import hashed_reading
from continual.data.tables.options import roles_from
from continual.data.tables.rules import TableRules
from continual.runtime.storage import write_atomically
from faircfl.config.schema import Config
from server_app.store.checkpoints import Checkpoints
from server_app.store.stored_run import StoredRun

SCHEMA_FILE = "schema.yaml"


def rules_for_sites(config: Config) -> TableRules:
    """Return the rules of a real run that has not learnt anything yet."""
    if not (path := config.data.get("schema")):
        return TableRules()
    schema = read_schema(path)
    roles_from(schema, config.data)  # refuses options that contradict it
    return TableRules(Layout.first(schema, may_grow=True))


def stored_rules(config: Config, simulated: bool) -> TableRules:
    """Return the rules that a stored run has settled, with anything appended to its schema."""
    checkpoint = Checkpoints(Path(config.output)).newest()
    if checkpoint is None or checkpoint.federation.agreement is None:
        return TableRules() if simulated else rules_for_sites(config)
    spec, shuffled = checkpoint.federation.agreement.spec, checkpoint.federation.shuffled_tasks
    if shuffled is not None:
        return TableRules(hashed=hashed_reading(spec, shuffled))
    return TableRules(spec.table and _with_users_schema(spec.table, config))


def save_schema(folder: Path, rules: TableRules) -> None:
    """Write the run's schema for people to read. The run itself goes by its checkpoint's."""
    if rules.layout:
        write_atomically(folder / SCHEMA_FILE, schema_text(rules.layout.schema).encode())


def _with_users_schema(layout: Layout, config: Config) -> Layout:
    """Return the layout with the schema in `data.schema`, unless that is an outgrown first one."""
    if not (path := config.data.get("schema")):
        return layout
    first = StoredRun.open(Path(config.output), with_status=False).config["data"].get("schema")
    if path == first and not Path(path).exists():
        return layout
    schema = read_schema(path)
    is_outgrown = not layout.can_append(schema) and _appends_to(schema, layout)
    if path == first and is_outgrown:
        return layout
    return replace(layout.with_appended(schema), stages=())


def _appends_to(earlier: Schema, layout: Layout) -> bool:
    has_columns = all(room.column in earlier.by_key for room in layout.rooms)
    return has_columns and replace(layout, schema=earlier).can_append(layout.schema)
