"""Any classifier as a function of one vector of weights.

Penalties, projections and decompositions are then plain vector arithmetic, whatever the layers.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from continual.methods.base import Setup
from continual.methods.classifier import new_classifier
from continual.state import Arrays, to_array


class _Lender(nn.Module):
    """`functional_call` swaps weights in for one forward pass, so this pass is any function."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, function: Callable[..., Tensor], *arguments: object) -> Tensor:
        return function(self.module, *arguments)


class Network:
    """Holds the buffers, which training changes in place, so each thread needs its own."""

    def __init__(self, setup: Setup) -> None:
        self._module = new_classifier(setup).to(setup.device)
        self._lender = _Lender(self._module)
        self.device = setup.device
        trained = {n: p.detach() for n, p in self._module.named_parameters() if p.requires_grad}
        self.shapes = {name: parameter.shape for name, parameter in trained.items()}
        self.initial_weights = torch.cat([parameter.flatten() for parameter in trained.values()])
        self._sizes = [shape.numel() for shape in self.shapes.values()]
        self._recurrent = {
            name: layer
            for name, layer in self._module.named_modules()
            if isinstance(layer, nn.RNNBase)
        }
        every = self._module.named_parameters(remove_duplicate=False)
        # Looking for them in each pass takes as long as a small pass itself.
        self._has_ties = len(list(every)) > len(list(self._module.parameters()))
        self._bfloat16 = setup.bfloat16 and not self._recurrent

    def __call__(self, weights: Tensor, x: Tensor) -> Tensor:
        return self.using(weights, nn.Module.__call__, x)

    def using(self, weights: Tensor, function: Callable[..., Tensor], *arguments: object) -> Tensor:
        """`function(classifier, *arguments)`, while the classifier has these weights."""
        # cuDNN moves a recurrent layer's weights to storage of its own, which a view forbids.
        parameters = {
            f"module.{name}": view.clone() if name.rpartition(".")[0] in self._recurrent else view
            for name, view in self.named(weights).items()
        }
        with self._precision():
            return functional_call(
                self._lender, parameters, (function, *arguments), tie_weights=self._has_ties
            ).float()

    def differentiating(
        self, weights: Tensor, loss: Callable[..., Tensor]
    ) -> Callable[..., tuple[Tensor, Tensor]]:
        """What gives `loss(classifier, *arguments)` and its gradient, as `weights` change in place.

        Lending the weights anew for each step would take a fifth of a small model's time.
        """
        leaves = [weights]
        if not self._recurrent:
            leaves = [self._module.get_parameter(name) for name in self.shapes]
            for leaf, view in zip(leaves, self.named(weights.detach()).values(), strict=True):
                leaf.data = view

        def step(*arguments: object) -> tuple[Tensor, Tensor]:
            if self._recurrent:
                value = self.using(weights, loss, *arguments)
            else:
                with self._precision():
                    value = loss(self._module, *arguments).float()
            gradients = torch.autograd.grad(value, leaves, materialize_grads=True)
            return value.detach(), torch.cat([gradient.flatten() for gradient in gradients])

        return step

    def _precision(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, torch.bfloat16) if self._bfloat16 else nullcontext()

    def loss(self, weights: Tensor, x: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        return nn.functional.cross_entropy(self(weights, x) + mask, y)

    def gradient(self, weights: Tensor, x: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        return torch.autograd.grad(self.loss(weights, x, y, mask), weights)[0]

    def mask(self, classes: Sequence[int]) -> Tensor:
        """What to add to the scores so that only these classes compete."""
        mask = torch.full((self._module.head.out_features,), -torch.inf)
        mask[list(classes)] = 0.0
        return mask.to(self.device)

    def freeze_statistics(self) -> None:
        """From now on, batch norm uses its running statistics and leaves them alone."""
        self._module.eval()
        # cuDNN has no backward pass for a recurrent layer in evaluation mode.
        for layer in self._recurrent.values():
            layer.train().dropout = 0.0

    def named(self, weights: Tensor) -> dict[str, Tensor]:
        pieces = zip(self.shapes.items(), weights.split(self._sizes), strict=True)
        return {name: piece.view(shape) for (name, shape), piece in pieces}

    def tensor(self, array: np.ndarray) -> Tensor:
        """A copy on the device."""
        return torch.tensor(array, device=self.device)

    def buffers(self) -> Arrays:
        return {name: to_array(buffer) for name, buffer in self._module.named_buffers()}

    def load_buffers(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, buffer in self._module.named_buffers():
            buffer.copy_(self.tensor(arrays[name]))

    def export(self, weights: Tensor) -> Arrays:
        """These weights and the buffers, named as in the classifier's `state_dict`."""
        return {name: to_array(p) for name, p in self.named(weights).items()} | self.buffers()

    def load(self, arrays: Mapping[str, np.ndarray]) -> Tensor:
        """Take the buffers of an `export` and return its weights. Empty means untrained."""
        if not arrays:
            return self.initial_weights.clone()
        self.load_buffers(arrays)
        flat = np.concatenate([arrays[name].ravel() for name in self.shapes])
        return torch.from_numpy(flat).to(self.device)
