"""This module holds a memory for trials, of which nothing is stored."""

from continual.state import State


class ScratchMemory:
    """This `Memory` starts empty, and keeps its states only in RAM."""

    def __init__(self) -> None:
        self._states: dict[str, State] = {}

    def get(self, key: str) -> State:
        return self._states.get(key, State())

    def put(self, key: str, state: State) -> None:
        self._states[key] = state
