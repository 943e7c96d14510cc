"""This module runs torch's fused Adam without the `Optimizer` class.

That class's hooks cost more than a small network's update does.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


class Adam:
    """This optimiser makes its state at once and never moves it, as a CUDA graph needs.

    Args:
        parameters: the parameters to update.
        learning_rate: the size of a step.
        betas: the decay of the running means of the gradient and of its square.
        weight_decay: the weight of the L2 penalty that is added to the gradient.
    """

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        learning_rate: float,
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0.0,
    ) -> None:
        self.parameters: list[Tensor] = list(parameters)
        self._learning_rate = learning_rate
        self._betas = betas
        self._weight_decay = weight_decay
        self._means = [torch.zeros_like(p) for p in self.parameters]
        self._squares = [torch.zeros_like(p) for p in self.parameters]
        self._steps = [torch.zeros((), device=p.device) for p in self.parameters]

    def reset(self) -> None:
        """Forget all earlier steps, as if the optimiser were new."""
        for tensor in (*self._means, *self._squares, *self._steps):
            tensor.zero_()

    def minimise(self, loss: Tensor) -> None:
        """Take one step down `loss`, computing gradients for these parameters only."""
        for parameter in self.parameters:
            parameter.grad = None
        loss.backward(inputs=self.parameters)
        with torch.no_grad():
            adam(
                params=self.parameters,
                grads=[torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters],
                exp_avgs=self._means,
                exp_avg_sqs=self._squares,
                max_exp_avg_sqs=[],
                state_steps=self._steps,
                fused=True,
                amsgrad=False,
                beta1=self._betas[0],
                beta2=self._betas[1],
                lr=self._learning_rate,
                weight_decay=self._weight_decay,
                eps=1e-8,
                maximize=False,
            )
