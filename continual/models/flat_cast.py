"""This module casts a network's weights to bfloat16 all at once, where autocast goes one by one."""

import math

import torch
from torch import Tensor, nn
from torch.func import functional_call

# Autocast would cast these layers' weights. Those of batch norm and the like stay float32.
CAST_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.ConvTranspose1d, nn.ConvTranspose2d)
ALIGNMENT = 128  # in values; a GPU's quickest kernels need aligned addresses


class FlatCast:
    """This wrapper moves a network's weights into one float32 vector, which each call casts.

    The network's own weights become views of that vector, so it must not move afterwards. Call the
    wrapper under autocast, and optimise its `parameters()`.
    """

    def __init__(self, network: nn.Module) -> None:
        weights = [
            (name, weight)
            for name, weight in network.named_parameters()
            if type(network.get_submodule(name.rpartition(".")[0])) in CAST_LAYERS
        ]
        # Sizes that are multiples of the alignment go first, so that no other size shifts them.
        weights.sort(key=lambda named: -math.gcd(named[1].numel(), ALIGNMENT))
        self._network, self._shapes = network, {name: weight.shape for name, weight in weights}
        self._sizes = [weight.numel() for _, weight in weights]
        device = next(network.parameters()).device
        self._vector = nn.Parameter(torch.empty(sum(self._sizes), device=device))
        for name, view in self._views(self._vector.detach()).items():
            weight = network.get_parameter(name)
            weight.data = view.copy_(weight.detach())

    def parameters(self) -> list[nn.Parameter]:
        """Return the vector, and the network's parameters that are not in it."""
        others = (p for name, p in self._network.named_parameters() if name not in self._shapes)
        return [self._vector, *others]

    def __call__(self, x: Tensor) -> Tensor:
        return functional_call(self._network, self._views(self._vector.bfloat16()), (x,))

    def _views(self, vector: Tensor) -> dict[str, Tensor]:
        """Return each weight by name, as a view of `vector`."""
        pieces = zip(self._shapes.items(), vector.split_with_sizes(self._sizes), strict=True)
        return {name: _shaped(piece, shape) for (name, shape), piece in pieces}


def _shaped(piece: Tensor, shape: torch.Size) -> Tensor:
    """Return a flat piece as a view of this shape.

    A convolution's weights get their channels last, so that neither pass needs a copy.
    """
    if len(shape) != 4:
        return piece.view(shape)
    return piece.view(shape[0], *shape[2:], shape[1]).permute(0, 3, 1, 2)
