"""A network that casts its weights to bfloat16 all at once, where autocast does so one by one."""

import math

import torch
from torch import Tensor, nn
from torch.func import functional_call

# Autocast would cast these layers' weights. Those of batch norm and the like stay float32.
CAST_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.ConvTranspose1d, nn.ConvTranspose2d)
ALIGNMENT = 128  # in values; a GPU's quickest kernels need aligned addresses


class FlatCast:
    """Moves the weights into one float32 vector, of which the network's own become views.

    Call it under autocast, and optimise `parameters()`. The network must not move afterwards.
    """

    def __init__(self, network: nn.Module) -> None:
        weights = [
            (name, weight)
            for name, weight in network.named_parameters()
            if type(network.get_submodule(name.rpartition(".")[0])) in CAST_LAYERS
        ]
        # The roundest sizes go first, so that no odd one shifts them.
        weights.sort(key=lambda named: -math.gcd(named[1].numel(), ALIGNMENT))
        self._network, self._shapes = network, {name: weight.shape for name, weight in weights}
        self._sizes = [weight.numel() for _, weight in weights]
        device = next(network.parameters()).device
        self._vector = nn.Parameter(torch.empty(sum(self._sizes), device=device))
        for name, view in self._views(self._vector.detach()).items():
            weight = network.get_parameter(name)
            weight.data = view.copy_(weight.detach())

    def parameters(self) -> list[nn.Parameter]:
        others = (p for name, p in self._network.named_parameters() if name not in self._shapes)
        return [self._vector, *others]

    def __call__(self, x: Tensor) -> Tensor:
        return functional_call(self._network, self._views(self._vector.bfloat16()), (x,))

    def _views(self, vector: Tensor) -> dict[str, Tensor]:
        pieces = zip(self._shapes.items(), vector.split_with_sizes(self._sizes), strict=True)
        return {name: _shaped(piece, shape) for (name, shape), piece in pieces}


def _shaped(piece: Tensor, shape: torch.Size) -> Tensor:
    """With channels last, so that neither a convolution nor its gradient needs a copy."""
    if len(shape) != 4:
        return piece.view(shape)
    return piece.view(shape[0], *shape[2:], shape[1]).permute(0, 3, 1, 2)
