"""This module holds one client's weights for each of its tasks: θ = B ⊙ m + A + Σ α A_other.

B is the client's base, shared by its tasks. A task has its own mask m (the sigmoid of one logit for
each unit), adaptive weights A, and attention α over other clients' adaptive weights.

The loss adds sparsity · (|m|₁ + Σ_i |A_i|₁) and, for each earlier task i, drift · |B ⊙ m_i + A_i -
anchor_i|². The anchor is B ⊙ m_i + A_i as it stood when the current task began. For a given B the
best A_i has a closed form, so an earlier task stores its anchor, and its A_i is solved for rather
than trained.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softshrink

from continual.methods.fedweit.sparse import Layout
from continual.methods.network import Network
from continual.state import Arrays, State, prefixed, to_array, under

# Masks start nearly open, where the sigmoid still has a slope.
FIRST_MASK_LOGIT = 2.0


@dataclass(frozen=True)
class TaskWeights:
    """These are the parts of a client's model that belong to one task.

    Attributes:
        classes: the task's classes.
        logits: a number for each unit, whose sigmoid is the mask m.
        own: the adaptive weights A of the current task, or the anchor of an earlier one.
        attention: α, with a number for each entry of `knowledge`.
        knowledge: other clients' adaptive weights in sparse form, under "0", "1" and so on.
        buffers: the task's batch-norm statistics.
    """

    classes: tuple[int, ...]
    logits: Tensor
    own: Tensor
    attention: Tensor
    knowledge: Arrays
    buffers: Arrays

    @cached_property
    def knowledge_matrix(self) -> Tensor:
        """This is the knowledge in dense form, with a row for each number of the attention."""
        rows = np.zeros((len(self.attention), len(self.own)), np.float32)
        for number, row in enumerate(rows):
            row[self.knowledge[f"{number}.indices"]] = self.knowledge[f"{number}.values"]
        return torch.from_numpy(rows).to(self.own.device)


class Decomposition:
    """A decomposition is a client's base together with the weights of each of its tasks.

    Args:
        network: the classifier that the weights are for.
        state: what `pack` returned, perhaps for fewer classes. It is empty for a client that has
            not trained.
        sparsity: λ1, the weight of the L1 penalties.
        drift: λ2, the weight of the penalty on changing an earlier task.

    Attributes:
        base: B, as a flat vector.
        tasks: each task's weights, by its number.
        current: the number of the task that the client last entered, if any.
    """

    def __init__(self, network: Network, state: State, sparsity: float, drift: float) -> None:
        self.network = network
        self.layout = Layout.of(network.shapes)
        self.sparsity, self.drift = sparsity, drift
        self.current: int | None = state.values.get("current")
        self.tasks: dict[int, TaskWeights] = {}
        if self.current is None:
            self.base = network.initial_weights.clone()
        else:
            state = State(_widened(state.arrays, network), state.values)
            self.base = network.tensor(state.arrays["base"])
        for task, classes in state.values.get("tasks", []):
            arrays = under(f"task.{task}", state.arrays)
            self.tasks[task] = TaskWeights(
                tuple(classes),
                network.tensor(arrays["logits"]),
                network.tensor(arrays["own"]),
                network.tensor(arrays["attention"]),
                under("knowledge", arrays),
                under("buffers", arrays),
            )

    def pack(self) -> State:
        """Return the state that the client keeps."""
        arrays = {"base": to_array(self.base)}
        for task, part in self.tasks.items():
            learnt = {"logits": part.logits, "own": part.own, "attention": part.attention}
            arrays |= prefixed(f"task.{task}", {name: to_array(t) for name, t in learnt.items()})
            arrays |= prefixed(f"task.{task}.knowledge", part.knowledge)
            arrays |= prefixed(f"task.{task}.buffers", part.buffers)
        tasks = [[task, list(part.classes)] for task, part in self.tasks.items()]
        return State(arrays, {"current": self.current, "tasks": tasks})

    def mask(self, task: int) -> Tensor:
        """Return a task's mask m, with a value for each weight."""
        return self.layout.spread(self.tasks[task].logits.sigmoid())

    def adaptive(self, task: int) -> Tensor:
        """Return a task's adaptive weights A. An earlier task's are the best for the present B."""
        own = self.tasks[task].own
        if task == self.current:
            return own
        return softshrink(own - self.base * self.mask(task), self.sparsity / (2 * self.drift))

    def weights(self, task: int) -> Tensor:
        """Return a task's whole weights θ, as a flat vector."""
        part = self.tasks[task]
        weights = torch.addcmul(self.adaptive(task), self.base, self.mask(task))
        if len(part.attention) == 0:
            return weights
        return weights + part.attention @ part.knowledge_matrix

    def drift_gradient(self, mask: Tensor, anchor: Tensor) -> Tensor:
        """Return the gradient for B of an earlier task's two penalties, with its A at its best."""
        moved = (self.base.detach() * mask).sub_(anchor)
        return moved.mul_(2 * self.drift).clamp_(-self.sparsity, self.sparsity).mul_(mask)

    def enter_task(self, task: int, classes: tuple[int, ...], knowledge: State) -> None:
        """Make `task` the current one and load its buffers. A new task takes in the knowledge."""
        if self.current is not None:
            self.network.load_buffers(self.tasks.get(task, self.tasks[self.current]).buffers)
        if task == self.current:
            return
        # Every other task's `own` becomes its anchor, and this task's its adaptive weights.
        for number, part in self.tasks.items():
            own = self.adaptive(number)
            if number != task:
                own = torch.addcmul(own, self.base, self.mask(number))
            self.tasks[number] = replace(part, own=own)
        self.current = task
        if task not in self.tasks:
            self.tasks[task] = TaskWeights(
                classes=classes,
                logits=self.base.new_full((self.layout.units,), FIRST_MASK_LOGIT),
                own=torch.zeros_like(self.base),
                attention=self.base.new_zeros(knowledge.values.get("entries", 0)),
                knowledge=knowledge.arrays,
                buffers=self.network.buffers(),
            )

    def take_base(self, shared: Arrays) -> None:
        """Overwrite the units of B that the server sent."""
        base = to_array(self.base)
        base[self.layout.covered_weights(shared["units"])] = shared["values"]
        self.base = self.network.tensor(base)


def _widened(arrays: Arrays, network: Network) -> Arrays:
    """Return a packed decomposition's arrays, with room for all the network's classes."""
    growth, widened = network.growth_from(len(arrays["base"])), dict(arrays)
    for name, array in arrays.items():
        match name.split("."):
            case ["base"] | ["task", _, "own"]:
                widened[name] = growth.vector(array)
            case ["task", _, "logits"]:  # a row of the head is one unit
                widened[name] = growth._replace(row=1).vector(array, FIRST_MASK_LOGIT)
            case ["task", _, "knowledge", _, "indices"]:
                widened[name] = growth.indices(array, len(network.initial_weights))
    return widened
