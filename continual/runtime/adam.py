"""Torch's fused Adam without the `Optimizer` class, whose hooks cost more than a small update."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


class Adam:
    """Its state is made at once and stays in place on the device, as a CUDA graph needs."""

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        learning_rate: float,
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0.0,
    ) -> None:
        self.parameters: list[Tensor] = list(parameters)
        self._learning_rate, self._betas, self._weight_decay = learning_rate, betas, weight_decay
        self._means = [torch.zeros_like(p) for p in self.parameters]
        self._squares = [torch.zeros_like(p) for p in self.parameters]
        self._steps = [torch.zeros((), device=p.device) for p in self.parameters]

    def reset(self) -> None:
        for tensor in (*self._means, *self._squares, *self._steps):
            tensor.zero_()

    def minimise(self, loss: Tensor) -> None:
        """One update. It computes no gradient for any other parameter."""
        for parameter in self.parameters:
            parameter.grad = None
        loss.backward(inputs=self.parameters)
        with torch.no_grad():
            adam(
                self.parameters,
                [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters],
                self._means,
                self._squares,
                [],
                self._steps,
                fused=True,
                amsgrad=False,
                beta1=self._betas[0],
                beta2=self._betas[1],
                lr=self._learning_rate,
                weight_decay=self._weight_decay,
                eps=1e-8,
                maximize=False,
            )
