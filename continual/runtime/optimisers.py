"""Torch's optimisers without their guards against its compiler, which takes seconds to import."""

from inspect import unwrap
from typing import Any

import torch


def _unguarded(kind: type[torch.optim.Optimizer]) -> Any:
    methods = {name: unwrap(getattr(kind, name)) for name in ("add_param_group", "zero_grad")}
    step = torch.no_grad()(unwrap(kind.step))
    return type(kind.__name__, (kind,), methods | {"step": step, "__module__": __name__})


SGD: type[torch.optim.SGD] = _unguarded(torch.optim.SGD)
Adam: type[torch.optim.Adam] = _unguarded(torch.optim.Adam)
AdamW: type[torch.optim.AdamW] = _unguarded(torch.optim.AdamW)
LBFGS: type[torch.optim.LBFGS] = _unguarded(torch.optim.LBFGS)
