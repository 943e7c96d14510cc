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
from faircfl.core.errors import UserError
from server_app.store.checkpoints import Checkpoints
from server_app.store.stored_run import StoredRun

SCHEMA_FILE = "schema.yaml"


def rules_for_sites(config: Config) -> TableRules:
    """Return the rules of a real run that has not learnt anything yet."""
    if not (path := config.data.get("schema")):
        raise UserError(
            "a real federation needs a schema, which lists its labels and any table's columns. "
            "A site drafts one with `faircfl schema FOLDER --output schema.yaml`, with "
            "data.label=NAME for tables. Start the run with data.schema=FILE"
        )
    schema = read_schema(path)
    roles_from(schema, config.data)  # refuses options that contradict it
    if config.has_groups and not schema.listed_groups:
        raise UserError(
            f"{path} lists no groups, and a real site names no others. Draft it with data.group, "
            "or give it the keys groups and group_names"
        )
    if schema.describes_table:
        return TableRules(Layout.first(schema, may_grow=True))
    return TableRules(stated=schema)


def stored_rules(config: Config, simulated: bool) -> TableRules:
    """Return the rules that a stored run has settled, with anything appended to its schema."""
    checkpoint = Checkpoints(Path(config.output)).newest()
    if checkpoint is None or checkpoint.federation.agreement is None:
        is_from_before_schemas = not simulated and not config.data.get("schema")
        return TableRules() if simulated or is_from_before_schemas else rules_for_sites(config)
    spec, shuffled = checkpoint.federation.agreement.spec, checkpoint.federation.shuffled_tasks
    if shuffled is not None:
        return TableRules(hashed=hashed_reading(spec, shuffled))
    if spec.table or simulated:
        return TableRules(spec.table and _with_users_schema(spec.table, config))
    own_copy, path = Path(config.output, SCHEMA_FILE), Path(config.data["schema"])
    return TableRules(stated=read_schema(path if path.exists() else own_copy))


def save_schema(folder: Path, rules: TableRules) -> None:
    """Write the run's schema for people to read. A table's run goes by its checkpoint's."""
    if schema := rules.schema:
        write_atomically(folder / SCHEMA_FILE, schema_text(schema).encode())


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
