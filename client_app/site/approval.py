"""This module holds a run's settings to a site's policy, before anything is imported or read."""

from collections.abc import Iterator
from dataclasses import replace

from client_app.causes import SiteError
from client_app.protocol.requests import SiteTask
from client_app.site import policy_file
from client_app.site.settings import Site
from continual.data.encoders.checkpoint import Checkpoint, named_checkpoints
from continual.data.names import listed, name_key
from continual.data.schema.layout import Layout
from continual.data.schema.statement import FEATURE_KINDS, Kind, Schema
from continual.data.tables.options import KIND_OPTIONS, group_columns, roles_from
from continual.data.tables.rules import TableRules
from continual.data.types import FULL_DEPTH
from faircfl.config.named_code import is_in_api
from faircfl.config.schema import Plugin
from faircfl.core.errors import UserError


def approved_task(task: SiteTask, site: Site) -> SiteTask:
    """Return the task as this site will carry it out: on its own folder, and by its own rules.

    Raises:
        SiteError: if the run asks for anything that the policy does not allow.
    """
    _require_noise_or_consent(task, site)
    _require_listed_plugins(task, site)
    schema = _approved_schema(task.tables, site)
    _require_roles_of(schema, task)
    epsilon = None if task.epsilon is None else min(task.epsilon, site.policy.epsilon)
    data = _data_options(task.data, schema, site)
    if not task.tables.hashed:
        data = _with_kinds_of(schema, data)
    if epsilon:  # or the server could switch this to learn whether two names look alike
        data["exact_names"] = True
    return task.model_copy(
        update={
            "data": data,
            "accept_duplicates": (site.policy if epsilon else task).accept_duplicates,
            "tables": replace(task.tables, stated=schema, is_private_site=bool(epsilon)),
            "epsilon": epsilon,
            # Under noise, dropping small cells would let one row decide on many others.
            "min_count": 1 if epsilon else max(task.min_count, site.policy.min_count),
            "simulation": None,
        }
    )


def overruled_settings(task: SiteTask, site: Site) -> Iterator[str]:
    """Yield a line for each setting that is looser than the site's, and so does not apply."""
    if task.epsilon and task.epsilon > site.policy.epsilon:
        yield (
            f"The run asks for privacy.epsilon={task.epsilon:g}. This site keeps to its own "
            f"{site.policy.epsilon:g}."
        )
    if not task.epsilon and task.min_count < site.policy.min_count:
        yield (
            f"The run asks for min_count={task.min_count}. This site keeps to its own "
            f"{site.policy.min_count}."
        )


def require_first_layout(layout: Layout, site: Site) -> None:
    """Refuse a layout that no approved schema begins with.

    A server that chose the model's inputs freely could tell from the site's failures how many rows
    it has, or which cells are filled.
    """
    firsts = (Layout.first(schema, may_grow=True) for schema in site.approved_schemas())
    if not any(replace(first, schema=layout.schema) == layout for first in firsts):
        raise SiteError(
            "schema",
            "The run's model has other inputs than an approved schema gives. If its schema has "
            f"grown, list the one that it began with too, under `schema` in {policy_file.FILE}",
        )


def _require_noise_or_consent(task: SiteTask, site: Site) -> None:
    if task.epsilon is None and not site.policy.exact:
        raise SiteError(
            "exact",
            "The run asks for exact sums and counts, from which rows can be read back. To allow "
            f"that, set `exact = true` in {site.folder / policy_file.FILE}",
        )
    if task.epsilon and (task.train_alone or task.tables.hashed):
        raise SiteError("loosening", "The run's settings are of a kind that cannot be private")


def _require_listed_plugins(task: SiteTask, site: Site) -> None:
    where = site.folder / policy_file.FILE
    for group in ("data", "model", "method"):
        target = str(getattr(task, group).get("_target_"))
        if not is_in_api(target) and target not in site.policy.classes:
            raise SiteError(
                "plugin",
                f"The run's {group} is the class {target!r}, which was not imported. If you have "
                f"installed it and trust it, add it to `classes` in {where}",
            )
    for option, checkpoint in named_checkpoints(task.data, task.model).items():
        name = Checkpoint.parse(checkpoint).name
        if not {name, checkpoint}.intersection(site.policy.encoders):
            raise SiteError(
                "plugin",
                f"The run's {option} is {name!r}, which was neither loaded nor downloaded. To "
                f"allow that, add it to `encoders` in {where}",
            )


def _approved_schema(rules: TableRules, site: Site) -> Schema:
    """Return the approved schema that the run uses. For a run that has none, it is the newest."""
    approved = site.approved_schemas()
    asked = rules.schema
    if asked is not None and asked not in approved:
        raise SiteError(
            "schema",
            f"The run's schema differs from the approved one in {_differences(asked, approved[-1])}"
            f". To go on, get the run's schema.yaml, read it, and put it in {site.folder}",
        )
    schema = asked or approved[-1]
    if rules.hashed:
        _require_features(schema, list(rules.hashed.kinds))
    elif schema.describes_table and rules.layout is None:
        raise SiteError("loosening", "The run would read this site's tables without their schema")
    if rules.layout:
        _require_sound_layout(rules.layout)
    return schema


def _differences(asked: Schema, approved: Schema) -> str:
    keys = [key for key in Schema.model_fields if getattr(asked, key) != getattr(approved, key)]
    names = sorted(asked.columns.keys() | approved.columns.keys())
    columns = [name for name in names if asked.columns.get(name) != approved.columns.get(name)]
    differing = [key for key in keys if key != "columns"] + [f"column {name}" for name in columns]
    return listed(differing)


def _require_sound_layout(layout: Layout) -> None:
    if layout.stages:  # they would stand for other schemas than the approved one
        raise SiteError("loosening", "The run would draft a schema from this site's rows")
    _require_features(layout.schema, [room.column for room in layout.rooms])


def _require_features(schema: Schema, keys: list[str]) -> None:
    """Refuse a model whose inputs come from a column that the schema leaves out."""
    kinds = {key: column.kind for key, column in schema.by_key.items()}
    if others := [key for key in keys if kinds.get(key) not in (*FEATURE_KINDS, Kind.EMPTY)]:
        raise SiteError(
            "loosening",
            f"The run would learn from {listed(others)}, which the approved schema leaves out. "
            "To allow that, give such a column the kind `number` or `category` there",
        )


def _require_roles_of(schema: Schema, task: SiteTask) -> None:
    """Refuse options that take labels, texts, persons or groups from other columns."""
    try:
        roles_from(schema, task.data)
    except UserError as error:
        raise SiteError("loosening", f"The run contradicts the approved schema: {error}") from None
    groups = [*map(name_key, group_columns(task.data.get("group")))]
    if groups and groups != [*map(name_key, schema.groups)]:
        raise SiteError(
            "loosening",
            f"The run asks for scores by {listed(groups)}, and the approved schema has "
            f"{listed(schema.groups) or 'no groups'}",
        )


def _data_options(asked: Plugin, schema: Schema, site: Site) -> Plugin:
    """Return the reader's options. The site alone says where its files are, and how they read."""
    own = site.policy.files.model_dump(exclude_none=True)
    allowed = {"dates": schema.dates, "bits": FULL_DEPTH} | own
    for key in type(site.policy.files).model_fields:
        if asked.get(key) and asked[key] != allowed.get(key):
            raise SiteError(
                "loosening",
                f"The run would read this site's files with data.{key}={asked[key]}. To allow "
                f"that, set `{key}` under [files] in {site.folder / policy_file.FILE}",
            )
    options = {key: value for key, value in asked.items() if key != "schema"}
    return options | own | {"path": str(site.data)}


def _with_kinds_of(schema: Schema, options: Plugin) -> Plugin:
    """Let only the schema name columns. By naming others, a server could probe for headers."""
    ignored = [name for name, column in schema.columns.items() if column.kind is Kind.IGNORED]
    named = {key: ignored if key == "ignore" else [] for key in KIND_OPTIONS if key in options}
    return options | named
