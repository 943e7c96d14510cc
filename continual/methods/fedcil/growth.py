"""This module makes room for more classes in an AC-GAN.

The critic gets an output for each, before its last, which tells real from fake. The generator gets
an input for each, at the end of the label's code. The earlier classes leave those inputs at 0.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from continual.methods.base import Setup
from continual.methods.widening import widened_head
from continual.runtime.seeding import seeded_layers, torch_generator
from continual.state import Arrays, State, load_weights, prefixed, under, weights_of
from faircfl.core.errors import UserError

# These name the networks in the states of both forms, on the server and on a client.
CRITICS = ("critic", "averaged")
GENERATORS = ("generator", "previous")
TRIED_INPUTS = 8


def widened_state(state: State, fresh_generator: Arrays, capacity: int) -> State:
    """Return a state in which every network has room for `capacity` classes."""
    arrays = dict(state.arrays)
    for name in CRITICS:
        arrays |= prefixed(name, widened_critic(under(name, state.arrays), capacity))
    for name in GENERATORS:
        generator = widened_generator(under(name, state.arrays), fresh_generator, capacity)
        arrays |= prefixed(name, generator)
    return State(arrays, state.values)


def widened_critic(weights: Mapping[str, np.ndarray], capacity: int) -> Arrays:
    """Return a critic's weights with room for `capacity` classes."""
    return widened_head(weights, capacity, spare=1)


def widened_generator(
    weights: Mapping[str, np.ndarray], fresh: Mapping[str, np.ndarray], capacity: int
) -> Arrays:
    """Return a generator's weights for a code of `capacity` classes. The new ones are `fresh`'s."""
    widened = dict(weights)
    for name, old in weights.items():
        if old.shape != fresh[name].shape:
            axis = int(np.argmax(np.not_equal(old.shape, fresh[name].shape)))
            before = capacity - (fresh[name].shape[axis] - old.shape[axis])
            code, rest = np.split(old, [before], axis)
            added = fresh[name].take(range(before, capacity), axis)
            widened[name] = np.concatenate([code, added, rest], axis)
    return widened


def load_frozen_generator(
    network: nn.Module, weights: Mapping[str, np.ndarray], capacity: int
) -> None:
    """Load a generator that will not be trained, and may have been made for fewer classes."""
    shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
    zeros = {name: np.broadcast_to(np.float32(0), shape) for name, shape in shapes.items()}
    load_weights(network, widened_generator(weights, zeros, capacity))


@torch.no_grad()
def require_growing_generator(setup: Setup, inputs: int, capacity_before: int) -> None:
    """Raise UserError unless the model's generator makes the same samples once it is widened.

    Args:
        setup: the run's constants, as the GAN sees them, with the new capacity.
        inputs: the new number of the generator's inputs.
        capacity_before: the earlier capacity.
    """
    added = setup.capacity - capacity_before
    noise = torch.randn(TRIED_INPUTS, inputs - added, generator=torch_generator(setup.seed, "try"))
    code, rest = noise.tensor_split([capacity_before], 1)
    longer = torch.cat([code, torch.zeros(TRIED_INPUTS, added), rest], 1)
    refusal = UserError(
        f"the generator of {type(setup.architecture).__name__} cannot take more inputs and make "
        "the same samples. It can if it begins with a linear layer, and no other depends on `noise`"
    )
    with seeded_layers(setup.seed, "model"):
        narrow = setup.architecture.generator(setup.spec, inputs - added).eval()
        wide = setup.architecture.generator(setup.spec, inputs).eval()
    try:
        load_weights(wide, widened_generator(weights_of(narrow), weights_of(wide), setup.capacity))
    except (KeyError, IndexError, ValueError, RuntimeError) as error:
        raise refusal from error
    # The same seed for both lets a generator draw numbers of its own.
    with seeded_layers(setup.seed, "try"):
        expected = narrow(noise)
    with seeded_layers(setup.seed, "try"):
        if not torch.allclose(wide(longer), expected, rtol=1e-3, atol=1e-5):
            raise refusal
