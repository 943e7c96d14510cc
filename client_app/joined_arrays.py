"""This module joins a record's arrays into one, for the way to and from a real site.

Flower makes two calls and several database writes for each array, whatever its size.
"""

import numpy as np
import safetensors.numpy
from flwr.app import Array, ArrayRecord, RecordDict
from flwr.common.constant import SType

JOINED = "faircfl.joined"


def join(record: ArrayRecord) -> ArrayRecord:
    """Return a record whose only array holds the encoded bytes of all of these."""
    if len(record) < 2:
        return record
    encoded = {name: np.frombuffer(array.data, np.uint8) for name, array in record.items()}
    data = safetensors.numpy.save(encoded)
    return ArrayRecord({JOINED: Array("uint8", (len(data),), JOINED, data)})


def separate(content: RecordDict) -> None:
    """Replace each joined record of a message with the arrays that it was made of.

    Raises:
        ValueError: if a record claims to be joined, but `join` did not make it.
    """
    # Flower's `array_records` is a reference cycle, which would keep the arrays in memory.
    for key, record in list(content.items()):
        if isinstance(record, ArrayRecord) and list(record) == [JOINED]:
            try:
                parts = safetensors.deserialize(record[JOINED].data)
            except safetensors.SafetensorError as error:
                raise ValueError(f"its arrays cannot be read: {error}") from None
            # An array's own bytes state its type and shape.
            arrays = {name: Array("", (), SType.NUMPY, bytes(part["data"])) for name, part in parts}
            content[key] = ArrayRecord(arrays)
