"""This module lets all copies of a network share the tensors that never change."""

from copy import deepcopy
from itertools import chain
from typing import TypeVar

import torch
from torch import Tensor, nn

CPU = torch.device("cpu")
Network = TypeVar("Network", bound=nn.Module)


class Constants:
    """These are a network's frozen parameters and its buffers, made into plain attributes.

    Its layers compute as before, but its `parameters` and `state_dict` then hold only what trains,
    so nothing else is sent or stored.

    Args:
        network: the network, on the CPU. It is changed in place.
    """

    def __init__(self, network: nn.Module) -> None:
        taken: dict[tuple[str, str], Tensor] = {}
        for path, layer in network.named_modules():
            own = chain(layer.named_parameters(recurse=False), layer.named_buffers(recurse=False))
            for name, tensor in list(own):
                if not tensor.requires_grad:
                    taken[path, name] = tensor.detach()
                    delattr(layer, name)
            if hasattr(layer, "track_running_stats"):
                # Or batch norm would look for its count of batches among the weights that it loads.
                layer.track_running_stats = False
        self._by_device = {CPU: taken}
        self.attach(network, CPU)

    def attach(self, network: nn.Module, device: torch.device) -> None:
        """Give the network or a copy its constants on a device. They are moved there only once."""
        if device not in self._by_device:
            on_cpu = self._by_device[CPU]
            self._by_device[device] = {place: each.to(device) for place, each in on_cpu.items()}
        for (path, name), tensor in self._by_device[device].items():
            setattr(network.get_submodule(path), name, tensor)

    def copy_of(self, network: Network) -> Network:
        """Return a deep copy of a network on the CPU, which shares these constants with it."""
        shared = [self, *self._by_device[CPU].values()]
        return deepcopy(network, memo={id(each): each for each in shared})
