"""This module hands a run's settings to the readers of data."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from client_app.protocol.requests import SiteTask
from continual.data.encoders.embedding import encoding_on
from continual.data.tables.rules import SecretKey, reading_tables


@contextmanager
def reading_for(task: SiteTask, secret_key: SecretKey | None = None) -> Iterator[None]:
    """Give the readers the run's settings, which a data source's `load` has no argument for."""
    encoding = encoding_on(
        task.setup.device, task.encoder_precision, task.encoder_size, task.tables.is_private_site
    )
    with encoding, reading_tables(replace(task.tables, min_count=task.min_count), secret_key):
        yield
