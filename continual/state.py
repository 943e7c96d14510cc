"""This module defines the explicit state in which a method keeps, sends and stores everything."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol, Self, get_type_hints

import numpy as np

if TYPE_CHECKING:  # a node answers a roll call without loading torch
    import torch

# Arrays by name, such as a network's weights.
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class State:
    """A state is a set of named arrays and JSON values, which can be sent and stored.

    Never change one in place, since another thread may be saving it. Make a new one.

    Attributes:
        arrays: NumPy arrays, by name.
        values: anything that JSON can hold, by name.
    """

    arrays: Arrays = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        """The size of all the arrays, in bytes."""
        return sum(array.nbytes for array in self.arrays.values())

    def digest(self) -> bytes:
        """Return the SHA-256 hash of the values, and of the arrays' names and bytes."""
        digest = hashlib.sha256(json.dumps(self.values).encode())
        for name, array in sorted(self.arrays.items()):
            digest.update(name.encode())
            digest.update(np.ascontiguousarray(array).data)
        return digest.digest()


@dataclass(frozen=True)
class TypedState:
    """A typed state gives the parts of a `State` names and types, as a dataclass's fields.

    Subclass it as a frozen dataclass. Each field is an `np.ndarray`, `Arrays` such as a network's
    weights, a `State`, or a JSON value.
    """

    def pack(self) -> State:
        """Return the fields as one `State`.

        Returns:
            A state that shares its arrays with this object. An array inside a field of the type
            `Arrays` or `State` is named `FIELD.NAME`.
        """
        state = State()
        for name, kind in _field_types(self.__class__).items():
            value = getattr(self, name)
            if kind is np.ndarray:
                state.arrays[name] = value
            elif kind == Arrays:
                state.arrays.update(prefixed(name, value))
            elif kind is State:
                state.arrays.update(prefixed(name, value.arrays))
                state.values[name] = value.values
            else:
                state.values[name] = value
        return state

    @classmethod
    def of(cls, state: State) -> Self:
        """Return the typed form of a state. This is the inverse of `pack`.

        Args:
            state: what `pack` gave, or an empty state.

        Returns:
            An instance of this class. A field of the type `Arrays` or `State` that `state` lacks
            is empty, and any other takes its default.
        """
        found: dict[str, Any] = {}
        for name, kind in _field_types(cls).items():
            if kind is np.ndarray:
                if name in state.arrays:
                    found[name] = state.arrays[name]
            elif kind == Arrays:
                found[name] = under(name, state.arrays)
            elif kind is State:
                found[name] = State(under(name, state.arrays), state.values.get(name, {}))
            elif name in state.values:
                found[name] = state.values[name]
        return cls(**found)


_type_hints = cache(get_type_hints)


def _field_types(typed_state: Any) -> dict[str, Any]:
    hints = _type_hints(typed_state)
    return {each.name: hints[each.name] for each in fields(typed_state)}


class Memory(Protocol):
    """A memory keeps states on disk by key. It suits what is large and seldom needed or changed."""

    def get(self, key: str) -> State:
        """Read a state.

        Args:
            key: any text, such as a client's name.

        Returns:
            The state that was last put under `key`, or an empty one.
        """

    def put(self, key: str, state: State) -> None:
        """Replace a state. The change is lost if its round fails.

        Args:
            key: any text, such as a client's name.
            state: what `get` will return from now on.
        """


def prefixed(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """Return the arrays under the names `PREFIX.NAME`, so that several sets fit in one state.

    Args:
        prefix: the name of this set.
        arrays: the arrays by name. They are not copied.
    """
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """Return the arrays that are named `PREFIX.NAME`, by `NAME`. This undoes `prefixed`.

    Args:
        prefix: the name of the set to take out.
        arrays: the arrays of all sets. They are not copied.
    """
    start = f"{prefix}."
    return {
        name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)
    }


def first_non_finite(arrays: Arrays) -> str | None:
    """Return the name of the first array that holds NaN or an infinity, or None if none does."""
    return next((name for name, array in arrays.items() if not np.isfinite(array).all()), None)


def to_array(tensor: "torch.Tensor") -> np.ndarray:
    """Return a contiguous NumPy copy of a tensor, which later training cannot change.

    Args:
        tensor: a tensor on any device, with or without a gradient.
    """
    import torch

    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True).numpy()


def weights_of(module: "torch.nn.Module") -> Arrays:
    """Return copies of a network's parameters and buffers, named as in its `state_dict`.

    Args:
        module: a network on any device.
    """
    return {name: to_array(tensor) for name, tensor in module.state_dict().items()}


def load_weights(module: "torch.nn.Module", arrays: Mapping[str, np.ndarray]) -> None:
    """Copy arrays into a network's parameters and buffers.

    Args:
        module: the network to change.
        arrays: an array for each parameter and buffer and no others, as `weights_of` gives them.
    """
    import torch

    module.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
