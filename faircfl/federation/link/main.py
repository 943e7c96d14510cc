"""This module starts Flower's SuperLink with a `MessageStore`, and sweeps that store."""

import logging
import sqlite3
import sys
import threading
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from flwr.app import Message
from flwr.common.constant import Status
from flwr.proto.message_pb2 import ObjectTree
from flwr.server.superlink.linkstate import LinkState, LinkStateFactory
from flwr.supercore.constant import FLWR_IN_MEMORY_DB_NAME
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.superlink import config_loader
from flwr.superlink.cli import flower_superlink

from faircfl.core.superlink_mark import mark_forgetful_superlink
from faircfl.federation.link.message_store import MessageStore

logger = logging.getLogger("flwr")

SWEEP_SECONDS = 5.0
GRACE_SECONDS = 30.0  # for fetching a message that was announced just before it expired
_OBJECT_TABLES = ("object_children", "run_objects", "objects")


def main() -> None:
    """Run `flower-superlink` with the arguments in `sys.argv`."""
    loader: Any = config_loader
    loader.ObjectStoreFactory, loader.LinkStateFactory = _store_factory, _state_factory
    mark_forgetful_superlink()
    flower_superlink()


def erase_messages(database: Path) -> None:
    """Rewrite a SuperLink's database without the messages that a plain SuperLink left in it."""
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        for table in tables.intersection(_OBJECT_TABLES):
            connection.execute(f"DELETE FROM {table}")
        connection.execute("VACUUM")
        [(is_busy, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        if is_busy:
            raise sqlite3.OperationalError("another program is reading it")


def sweep(state: LinkState, store: MessageStore) -> None:
    """Delete the messages that have expired, and those of runs that have ended in any way."""
    store.delete_expired()
    if runs := store.run_ids():
        for run, status in state.get_run_status(runs).items():
            if status.status == Status.FINISHED:
                state.cleanup_run(run)


def _store_factory(database: str) -> ObjectStoreFactory:
    file = Path(database.removeprefix("sqlite:///"))
    if database != FLWR_IN_MEMORY_DB_NAME and file.is_file():
        try:
            erase_messages(file)
        except sqlite3.Error as error:
            sys.exit(f"faircfl: cannot erase the old messages in {file}: {error}")
    factory = ObjectStoreFactory(database)
    factory.store_instance = MessageStore()
    return factory


def _state_factory(database: str, manager: Any, stores: ObjectStoreFactory) -> LinkStateFactory:
    factory = LinkStateFactory(database, manager, stores)
    state: Any = factory.state()
    store, store_message = state.object_store, state.store_message_and_object_tree

    def store_until_expiry(message: Message, object_tree: ObjectTree, session_id: str) -> Any:
        end = message.metadata.created_at + message.metadata.ttl + GRACE_SECONDS
        is_stored, missing = store_message(message, object_tree, session_id)
        if is_stored:
            store.expire_at(object_tree.object_id, end)
        return is_stored, missing

    state.store_message_and_object_tree = store_until_expiry
    threading.Thread(target=_keep_sweeping, args=(state, store), daemon=True).start()
    return factory


def _keep_sweeping(state: LinkState, store: MessageStore) -> None:
    while True:
        time.sleep(SWEEP_SECONDS)
        try:
            sweep(state, store)
        except Exception as error:  # such as a busy database, which must not end the sweeps
            logger.warning("faircfl: old messages could not be deleted yet: %s", error)
