"""What the SuperLink keeps of a message, and for how long."""

import os
import sqlite3
import time
from contextlib import closing

import pytest
from flwr.app import Array, ArrayRecord, Metadata, RecordDict
from flwr.app.message import make_message, remove_content_from_message
from flwr.supercore.constant import NOOP_FEDERATION_ID, TaskType
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree
from flwr.supercore.object_store.sql_object_store import SqlObjectStore
from flwr.superlink.federation import NoOpFederationManager
from remains import chunks_of, holders

from faircfl.federation.link import main
from faircfl.federation.link.main import erase_messages, sweep
from faircfl.federation.link.message_store import MessageStore


def put(store, *contents):
    """Stores a record of some arrays, and returns its id and the bytes of each of its objects."""
    arrays = {str(n): Array("uint8", (len(data),), "raw", data) for n, data in enumerate(contents)}
    record = ArrayRecord(arrays)
    store.preregister(1, get_object_tree(record))
    objects = {key: each.deflate() for key, each in get_all_nested_objects(record).items()}
    for key, content in objects.items():
        store.put(key, content)
    return record.object_id, objects


def test_a_message_that_nobody_fetches_expires_and_spares_what_another_shares():
    store, shared = MessageStore(), os.urandom(1000)
    (late, _), (awaited, objects) = put(store, shared, os.urandom(1000)), put(store, shared)
    store.expire_at(late, time.time() - 1)
    store.expire_at(awaited, time.time() + 60)
    store.delete_expired()
    assert len(store) == len(objects)
    assert {key: store.get(key) for key in objects} == objects
    store.delete_objects_in_run(1)
    assert store._contents.execute("SELECT count(*) FROM contents").fetchall() == [(0,)]


def test_what_a_killed_plain_superlink_left_is_erased(tmp_path):
    database, read, unread = tmp_path / "link.db", os.urandom(50_000), os.urandom(50_000)
    plain = SqlObjectStore(str(database))  # it stays open, as if it had been killed
    plain.initialize()
    put(plain, unread)
    plain.delete(put(plain, read)[0])
    assert holders(tmp_path, chunks_of(read)) and holders(tmp_path, chunks_of(unread))
    erase_messages(database)
    assert not holders(tmp_path, chunks_of(read) + chunks_of(unread))
    with closing(sqlite3.connect(database)) as connection:
        assert connection.execute("SELECT count(*) FROM alembic_version").fetchone()[0]


def test_a_file_that_is_no_database_is_left_alone(tmp_path):
    (file := tmp_path / "notes").write_text("not a database, " * 20)
    with pytest.raises(sqlite3.DatabaseError):
        erase_messages(file)
    assert file.read_text() == "not a database, " * 20


@pytest.mark.parametrize("ending", ["the request expires", "the run fails"])
def test_a_superlink_drops_a_message_that_is_never_fetched(ending, tmp_path, monkeypatch):
    monkeypatch.setattr(main, "_keep_sweeping", lambda *_: None)
    database, update = str(tmp_path / "link.db"), os.urandom(50_000)
    state = main._state_factory(
        database, NoOpFederationManager(), main._store_factory(database)
    ).state()
    store = state.object_store
    run = state.create_run(None, None, None, {}, NOOP_FEDERATION_ID, None, "", TaskType.SERVER_APP)
    record = ArrayRecord({"sums": Array("uint8", (len(update),), "raw", update)})
    metadata = Metadata(run, "", 1, 1, "", "", time.time(), 60, "train")
    message = make_message(metadata, RecordDict({"update": record}))
    metadata.__dict__["_message_id"] = message.object_id
    session, envelope = state.start_session(run), remove_content_from_message(message)
    state.store_message_and_object_tree(envelope, get_object_tree(message), session)
    for key, part in get_all_nested_objects(message).items():
        assert state.store_object(run, session, key, part.deflate())
    sweep(state, store)
    assert message.object_id in store and not holders(tmp_path, chunks_of(update))

    if ending == "the run fails":
        state.finish_task(state.get_run_info(run_ids=[run])[0].primary_task_id, "failed", "")
    else:
        later = time.time() + 60 + main.GRACE_SECONDS
        monkeypatch.setattr(time, "time", lambda: later)
    sweep(state, store)
    assert len(store) == 0
