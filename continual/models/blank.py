"""Building a network whose weights are about to be overwritten, without drawing them first."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

Network = TypeVar("Network", bound=nn.Module)


class _SkipInitialisers(TorchFunctionMode):
    """Torch's own way, the meta device, takes over a second of imports on its first use."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(function, "__module__", None) == nn.init.__name__:
            return args[0] if args else kwargs["tensor"]
        return function(*args, **kwargs)


def blank(build: Callable[[], Network], device: torch.device) -> Network:
    """The network on `device`, holding rubbish. All its tensors must be in its `state_dict`."""
    with _SkipInitialisers():
        network = build()
    return network.to_empty(device=device)
