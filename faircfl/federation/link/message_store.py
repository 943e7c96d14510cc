"""This module holds the contents of messages that are on their way, in no file that has a name."""

import sqlite3
import time

from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore

CACHE_MB = 64  # of contents in RAM
_HELD = b"held"  # stands for an object's content in Flower's own index


class MessageStore(InMemoryObjectStore):
    """A message store takes the place of Flower's object store.

    What does not fit in its cache goes to a temporary SQLite database. SQLite unlinks that file as
    soon as it has opened it, so it ends with the process, even after a kill.
    """

    def __init__(self) -> None:
        super().__init__()
        self._expiries: dict[str, float] = {}  # by the id of a message
        self._contents = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        self._contents.executescript(
            f"""
            PRAGMA page_size = 65536;
            PRAGMA cache_size = -{CACHE_MB * 1024};
            PRAGMA journal_mode = MEMORY;
            PRAGMA secure_delete = ON;
            CREATE TABLE contents (id TEXT PRIMARY KEY, content BLOB);
            """
        )

    def put(self, object_id: str, object_content: bytes) -> None:
        """Store the content of an object that has been announced."""
        with self.lock_store:
            super().put(object_id, object_content)
            self._contents.execute(
                "INSERT OR IGNORE INTO contents VALUES (?, ?)", (object_id, object_content)
            )
            self.store[object_id].content = _HELD

    def get(self, object_id: str) -> bytes | None:
        """Return an object's content, which is empty until it has come. An unknown one has None."""
        with self.lock_store:
            if (content := super().get(object_id)) is _HELD:
                query = "SELECT content FROM contents WHERE id = ?"
                [(content,)] = self._contents.execute(query, (object_id,))
            return content

    def delete(self, object_id: str) -> None:
        """Overwrite an object and its parts, except those that another message has too."""
        with self.lock_store:
            super().delete(object_id)
            if object_id not in self.store:
                self._expiries.pop(object_id, None)
                self._contents.execute("DELETE FROM contents WHERE id = ?", (object_id,))

    def clear(self) -> None:
        """Delete all objects."""
        with self.lock_store:
            super().clear()
            self._expiries.clear()
            self._contents.execute("DELETE FROM contents")

    def expire_at(self, message_id: str, seconds: float) -> None:
        """Let `delete_expired` delete a message from this time on, in seconds since 1970."""
        with self.lock_store:
            self._expiries[message_id] = seconds

    def delete_expired(self) -> None:
        """Delete the messages that nobody has fetched in time, such as a late reply."""
        with self.lock_store:
            now = time.time()
            for message_id in [each for each, end in self._expiries.items() if end <= now]:
                self.delete(message_id)

    def run_ids(self) -> set[int]:
        """Return the runs of which it holds any message."""
        with self.lock_store:
            return {run for run, objects in self.run_objects_mapping.items() if objects}
