"""This module shortens a node's waits between its looks for messages."""

import time

SHORTEST_WAIT = 0.2  # seconds between looks for a new message, just after one
IDLE_SHARE = 0.1  # later, that wait is this share of the time since the last message


class Pace:
    """This stands in for the module `time` in the node's loop, with a shorter `sleep`.

    The node looks for messages often just after one, and at Flower's own pace after half a minute.
    """

    def __init__(self) -> None:
        self._last_busy = time.monotonic()

    def note_message(self) -> None:
        self._last_busy = time.monotonic()

    def sleep(self, seconds: float) -> None:
        idle = time.monotonic() - self._last_busy
        time.sleep(min(seconds, max(SHORTEST_WAIT, IDLE_SHARE * idle)))
