"""This module builds a network without drawing weights that are about to be overwritten."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

Network = TypeVar("Network", bound=nn.Module)
# Some of `nn.init` can be intercepted itself, and the rest only where it draws.
_DRAWS = (nn.init.kaiming_uniform_, nn.init.uniform_, torch.Tensor.uniform_, torch.Tensor.normal_)


class _SkipInitialisers(TorchFunctionMode):
    """In this mode, the functions that draw initial weights leave their tensor as it is.

    Torch's own way, the meta device, takes over a second of imports on its first use.
    """

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _DRAWS:
            return args[0] if args else kwargs["tensor"]
        return function(*args, **kwargs)


def blank(build: Callable[[], Network], device: torch.device) -> Network:
    """Return what `build` makes, on `device`, with all its tensors uninitialised.

    They must all be in its `state_dict`, so that loading weights overwrites every one.
    """
    with _SkipInitialisers():
        network = build()
    return network.to_empty(device=device)
