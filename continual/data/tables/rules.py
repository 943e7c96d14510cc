"""This module carries a run's rules for reading tables to the readers, whose `load` takes none."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

from continual.data.schema.layout import Layout
from continual.data.schema.statement import Schema

# For each column's key, how a run without a schema reads it.
StoredKinds = dict[str, Literal["NUMBER", "BINARY", "CATEGORY"]]


@dataclass(frozen=True)
class HashedReading:
    """This is how a run of format 1 or 2 read its tables, which it must go on doing.

    Attributes:
        kinds: the kind of each column that its model takes.
        width: the number of features that a category is hashed to.
        shuffled_tasks: how many of each client's first tasks were split by shuffling.
    """

    kinds: StoredKinds
    width: int
    shuffled_tasks: int


@dataclass(frozen=True)
class TableRules:
    """These rules are what a run has settled about its tables. A new simulation has none.

    Attributes:
        layout: the run's schema and its model's inputs.
        hashed: what stands in for them in a run of format 1 or 2.
        min_count: a schema that the run drafts names nothing that fewer rows have.
        stated: the user's schema, where no layout holds it. At a real site it is always the one
            that the site has approved.
        is_private_site: whether no row may change how another is read or split, in any format.
    """

    layout: Layout | None = None
    hashed: HashedReading | None = None
    min_count: int = 1
    stated: Schema | None = None
    is_private_site: bool = False

    @property
    def schema(self) -> Schema | None:
        """This is the run's schema, whoever drafted it."""
        return self.layout.schema if self.layout else self.stated

    @property
    def users_schema(self) -> Schema | None:
        """This is the run's schema, unless the run drafted it."""
        return self.layout.schema if self.layout and not self.layout.stages else None

    @property
    def private_schema(self) -> Schema | None:
        """At a private site this is its approved schema, and anywhere else it is None."""
        return self.stated if self.is_private_site else None


# It returns a real site's secret, and makes one the first time.
SecretKey = Callable[[], bytes]

_RULES = ContextVar[TableRules]("table_rules")
_SECRET_KEY = ContextVar[SecretKey | None]("secret_key", default=None)


@contextmanager
def reading_tables(rules: TableRules, secret_key: SecretKey | None = None) -> Iterator[None]:
    """Apply these rules inside the block. Without a `secret_key`, splits follow from the seed."""
    rules_token, key_token = _RULES.set(rules), _SECRET_KEY.set(secret_key)
    try:
        yield
    finally:
        _RULES.reset(rules_token)
        _SECRET_KEY.reset(key_token)


def current_rules() -> TableRules:
    return _RULES.get(TableRules())


def current_secret_key() -> SecretKey | None:
    return _SECRET_KEY.get()
