"""Explicit state: all that a method keeps, sends or stores."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol, Self, get_type_hints

import numpy as np

if TYPE_CHECKING:  # a node answers a roll call without loading torch
    import torch

Arrays = dict[str, np.ndarray]

_hints = cache(get_type_hints)


@dataclass(frozen=True)
class State:
    """Named arrays and JSON values. Never changed in place: a writer thread may be saving it."""

    arrays: Arrays = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())

    def digest(self) -> bytes:
        digest = hashlib.sha256(json.dumps(self.values).encode())
        for name, array in sorted(self.arrays.items()):
            digest.update(name.encode())
            digest.update(np.ascontiguousarray(array).data)
        return digest.digest()


@dataclass(frozen=True)
class TypedState:
    """A `State` with named, typed fields. Subclass it as a frozen dataclass.

    A field is an `np.ndarray`, `Arrays` such as a network's weights, a `State`, or a JSON value.
    """

    def pack(self) -> State:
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
        """A field that `state` lacks takes its default."""
        found: dict[str, Any] = {}
        for name, kind in _field_types(cls).items():
            held = state.arrays if kind is np.ndarray else state.values
            if kind == Arrays:
                found[name] = under(name, state.arrays)
            elif kind is State:
                found[name] = State(under(name, state.arrays), state.values.get(name, {}))
            elif name in held:
                found[name] = held[name]
        return cls(**found)


def _field_types(kind: Any) -> dict[str, Any]:
    hints = _hints(kind)
    return {each.name: hints[each.name] for each in fields(kind)}


class Memory(Protocol):
    """States kept on disk by key, for what is large and seldom needed or changed."""

    def get(self, key: str) -> State:
        """The latest state under `key`, or an empty one."""

    def put(self, key: str, state: State) -> None: ...


def prefixed(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """The inverse of `prefixed`."""
    start = f"{prefix}."
    return {name.removeprefix(start): a for name, a in arrays.items() if name.startswith(start)}


def first_non_finite(arrays: Arrays) -> str | None:
    return next((name for name, array in arrays.items() if not np.isfinite(array).all()), None)


def to_array(tensor: "torch.Tensor") -> np.ndarray:
    import torch

    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True).numpy()


def weights_of(module: "torch.nn.Module") -> Arrays:
    """A copy of the parameters and buffers."""
    return {name: to_array(tensor) for name, tensor in module.state_dict().items()}


def load_weights(module: "torch.nn.Module", arrays: Mapping[str, np.ndarray]) -> None:
    import torch

    module.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
