"""This module offers torch's optimisers in a form that starts quickly.

Torch wraps their methods in guards against its compiler, and the first call of a guard imports the
compiler, which takes seconds.
"""

from inspect import unwrap
from typing import Any

import torch


def _unguarded(optimiser: type[torch.optim.Optimizer]) -> Any:
    """Return a subclass of the optimiser whose methods are the ones inside the guards."""
    members = {
        "__module__": __name__,
        "add_param_group": unwrap(optimiser.add_param_group),
        "zero_grad": unwrap(optimiser.zero_grad),
        "step": torch.no_grad()(unwrap(optimiser.step)),
    }
    return type(optimiser.__name__, (optimiser,), members)


SGD: type[torch.optim.SGD] = _unguarded(torch.optim.SGD)
Adam: type[torch.optim.Adam] = _unguarded(torch.optim.Adam)
AdamW: type[torch.optim.AdamW] = _unguarded(torch.optim.AdamW)
