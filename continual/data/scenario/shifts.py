"""A shift changes a model's inputs but not their labels, and so makes a new domain.

Its `name` is that of the domain in the log, and `apply` returns a batch of inputs shifted.
"""

import math
from dataclasses import dataclass

import numpy as np

from continual.data.types import Spec
from continual.runtime.seeding import numpy_generator
from faircfl.config.schema import Scenario
from faircfl.core.errors import UserError


@dataclass(frozen=True)
class Rotation:
    """A rotation turns images anticlockwise about their centre. The corners become black."""

    degrees: float

    @property
    def name(self) -> str:
        return f"rotated{self.degrees:g}"

    def apply(self, spec: Spec, inputs: np.ndarray) -> np.ndarray:
        if not len(inputs):
            return inputs
        import torch
        from torch.nn import functional

        _, height, width = spec.shape
        cos, sin = math.cos(math.radians(self.degrees)), math.sin(math.radians(self.degrees))
        turn = torch.tensor([[[cos, -sin * height / width, 0], [sin * width / height, cos, 0]]])
        grid = functional.affine_grid(turn, [1, *spec.shape], align_corners=False)
        # Sampling pads with 0, and black is -1.
        turned = functional.grid_sample(
            torch.from_numpy(inputs + 1), grid.expand(len(inputs), -1, -1, -1), align_corners=False
        )
        return (turned - 1).clamp_(-1, 1).numpy()


@dataclass(frozen=True)
class Permutation:
    """A permutation shuffles the positions of pixels or features, or the ids of words."""

    seed: int
    number: int  # of the domain, from 1

    @property
    def name(self) -> str:
        return f"permuted{self.number}"

    def apply(self, spec: Spec, inputs: np.ndarray) -> np.ndarray:
        generator = numpy_generator(self.seed, "permutation", self.number)
        if spec.kind == "tokens":
            # The id 0 is padding, and stays.
            new_ids = np.concatenate([[0], 1 + generator.permutation(spec.vocabulary - 1)])
            return new_ids[inputs]
        channels = spec.shape[0] if spec.kind == "image" else 1
        positions = math.prod(spec.shape) // channels
        flat = inputs.reshape(len(inputs), channels, positions)
        return flat.take(generator.permutation(positions), axis=2).reshape(inputs.shape)


Shift = Rotation | Permutation


def domain_shifts(spec: Spec, scenario: Scenario, seed: int) -> list[Shift | None]:
    """Return a shift for each task. The first is None, as that domain is the data as it is."""
    later = range(1, scenario.tasks)
    if scenario.shift == "permute" or (scenario.shift == "auto" and spec.kind != "image"):
        return [None, *(Permutation(seed, number) for number in later)]
    if spec.kind != "image":
        raise UserError(
            f"scenario.shift=rotate needs images, but this data is of kind {spec.kind!r}. "
            "Use scenario.shift=permute or scenario.shift=split."
        )
    # Stay below a half turn, which makes a 6 of a 9.
    step = min(30.0, 180 / scenario.tasks)
    return [None, *(Rotation(step * number) for number in later)]
