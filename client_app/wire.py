"""This module puts the protocol's types into Flower's records, and takes them out again.

A message holds one JSON header, and one record of arrays for each state that it carries. Nothing
is pickled, and Flower reads the arrays with NumPy.
"""

from collections.abc import Mapping
from typing import TypeVar

from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from client_app import joined_arrays
from client_app.protocol.fields import Model
from client_app.protocol.replies import Refusal
from client_app.protocol.requests import Request
from continual.state import Arrays, State

# The header's key says whether it is the expected type of reply, or a refusal.
HEADER, REFUSAL = "header", "refusal"

AnyRequest = TypeVar("AnyRequest", bound=Request)


class Packer:
    """A packer makes Flower's records, and encodes a state that many messages share only once.

    Args:
        join_arrays: whether each state's arrays go as one, which is quicker over a network.
    """

    def __init__(self, join_arrays: bool) -> None:
        self._join_arrays = join_arrays
        # By key, the last state and its record.
        self._encoded: dict[str, tuple[State, ArrayRecord]] = {}

    def pack(self, message: Model) -> RecordDict:
        """Return the content of a Flower message that holds this request or reply."""
        key = REFUSAL if isinstance(message, Refusal) else HEADER
        content = RecordDict({key: ConfigRecord({"json": message.model_dump_json()})})
        states = {key: state for key, state in message.states().items() if state.arrays}
        self._encoded = {key: (state, self._record(key, state)) for key, state in states.items()}
        for key, (_, record) in self._encoded.items():
            content[key] = record
        return content

    def _record(self, key: str, state: State) -> ArrayRecord:
        if key in self._encoded and self._encoded[key][0] is state:
            return self._encoded[key][1]
        record = record_of(state.arrays)
        return joined_arrays.join(record) if self._join_arrays else record


def unpack_request(kind: type[AnyRequest], content: RecordDict) -> AnyRequest:
    """Return the request in a message, with the arrays of its states."""
    request = kind.model_validate_json(header_of(content))
    joined_arrays.separate(content)
    for key, state in request.states().items():
        state.arrays.update(arrays_of(content, key))
    return request


def header_of(content: RecordDict, key: str = HEADER) -> str:
    """Return a message's JSON, or raise `KeyError` if it has none."""
    return str(content[key]["json"])


def record_of(arrays: Arrays) -> ArrayRecord:
    """Return these arrays as a Flower record."""
    return ArrayRecord({name: Array(array) for name, array in arrays.items()})


def size_of(content: RecordDict, key: str) -> int:
    """Return the bytes of one state's arrays, without decoding them."""
    return sum(len(array.data) for array in _arrays_under(content, key).values())


def arrays_of(content: RecordDict, key: str) -> Arrays:
    """Return one state's arrays, sorted by name."""
    record = _arrays_under(content, key)
    return {name: record[name].numpy() for name in sorted(record)}


def _arrays_under(content: RecordDict, key: str) -> Mapping[str, Array]:
    record = content.get(key)
    return record if isinstance(record, ArrayRecord) else {}
