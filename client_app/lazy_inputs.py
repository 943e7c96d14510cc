"""A table's inputs can be hundreds of times the size of its rows, so they can be made in pieces."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from continual.data.scaling import prepare_inputs
from continual.data.scenario.parts import IndexedPart
from continual.data.types import Part, Scaling, SplitName
from continual.methods.base import Setup


class LazyInputs:
    """These are the inputs of some parts' samples. They are made only as they are sliced."""

    def __init__(
        self, parts: Sequence[Part], split: SplitName, setup: Setup, scaling: Scaling
    ) -> None:
        self._raw = np.concatenate([part.raw(split) for part in parts])
        self._setup, self._scaling = setup, scaling

    def __len__(self) -> int:
        return len(self._raw)

    def __getitem__(self, rows: slice) -> Tensor:
        inputs = prepare_inputs(self._setup.spec, self._raw[rows], self._scaling)
        return torch.from_numpy(inputs).to(self._setup.device)


def inputs_of(
    parts: Sequence[Part], split: SplitName, setup: Setup, scaling: Scaling, only_sliced: bool
) -> Tensor | LazyInputs:
    """Return the parts' inputs on the device. A table's are lazy if they are `only_sliced`."""
    are_unshifted = all(isinstance(part, IndexedPart) and not part.shift for part in parts)
    if only_sliced and setup.spec.table and are_unshifted:
        return LazyInputs(parts, split, setup, scaling)
    inputs = np.concatenate([part.inputs(split, scaling) for part in parts])
    return torch.from_numpy(inputs).to(setup.device)
