"""A record's arrays as one, on their way to and from a real site.

Flower makes two calls and several database writes for each array, whatever its size.
"""

import numpy as np
import safetensors.numpy
from flwr.app import Array, ArrayRecord, RecordDict
from flwr.common.constant import SType

JOINED = "faircfl.joined"


def joined(record: ArrayRecord) -> ArrayRecord:
    if len(record) < 2:
        return record
    data = safetensors.numpy.save({n: np.frombuffer(a.data, np.uint8) for n, a in record.items()})
    return ArrayRecord({JOINED: Array("uint8", (len(data),), JOINED, data)})


def join(content: RecordDict) -> None:
    for key, record in _array_records(content):
        content[key] = joined(record)


def separate(content: RecordDict) -> None:
    """Raises ValueError for what `join` did not make. Each array's own bytes say what it is."""
    for key, record in _array_records(content):
        if list(record) == [JOINED]:
            try:
                parts = safetensors.deserialize(record[JOINED].data)
            except safetensors.SafetensorError as error:
                raise ValueError(f"its arrays cannot be read: {error}") from None
            arrays = {name: Array("", (), SType.NUMPY, bytes(part["data"])) for name, part in parts}
            content[key] = ArrayRecord(arrays)


def _array_records(content: RecordDict) -> list[tuple[str, ArrayRecord]]:
    """Flower's `array_records` is a reference cycle, which keeps the arrays until a collection."""
    return [(key, record) for key, record in content.items() if isinstance(record, ArrayRecord)]
