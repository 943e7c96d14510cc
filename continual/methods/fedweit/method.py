"""This module holds FedWeIT's server, its clients' training, and its predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from continual.methods.base import BadUpdate, Job, Predictor, Setup, Trained, Update
from continual.methods.descent import Descent, require_plain
from continual.methods.fedweit.decomposition import Decomposition
from continual.methods.fedweit.sparse import Layout, largest_entries
from continual.methods.limits import require_converging
from continual.methods.network import Network
from continual.methods.widening import NEVER_LEARNT, FlatGrowth
from continual.runtime.seeding import numpy_generator
from continual.state import Arrays, Memory, State, TypedState, prefixed, to_array, under
from faircfl.config.fields import Positive, Share, Weight, Whole
from faircfl.core.errors import UserError


@dataclass(frozen=True)
class ServerState(TypedState):
    """The server keeps the latest mean of the bases, and an index of its knowledge base.

    The knowledge base is the clients' adaptive weights for each task, and lies in the memory.

    Attributes:
        layout: the `Layout.blocks` of the model.
        reported: for each client, its tasks that are in the knowledge base.
        units: packed bits for the units of the base that any client last sent.
        values: the mean weights of those units.
        made_for: for each key of the knowledge base that was stored before the capacity last grew,
            the capacity that it had.
    """

    layout: Sequence[Sequence[int]]
    reported: dict[str, list[int]]
    units: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint8))
    values: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    made_for: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class FedWeit(Descent):
    """FedWeIT (Yoon et al., ICML 2021) shares a base network, and adds weights for each task.

    A client's weights for task t are θ = B ⊙ m_t + A_t + Σ α A_other. B is the base, which the
    server averages, and m_t is a mask on it. A_t are the task's sparse adaptive weights, and α is
    the attention paid to those of other clients. Each client predicts with its own weights. It has
    the options of `Descent` too.

    Attributes:
        sparsity: λ1, the weight of the L1 penalty on masks and adaptive weights.
        drift: λ2, the weight of the penalty on changing an earlier task's weights.
        base_share: the share of each layer's units that a client sends, which are those with the
            largest masks.
        adaptive_share: the largest share of its adaptive weights that a client sends.
        knowledge_size: how many sets of other clients' adaptive weights a client gets for a new
            task.
    """

    sparsity: Weight = 0.001
    drift: Positive = 100.0
    base_share: Share = 0.7
    adaptive_share: Share = 0.03
    knowledge_size: Whole = 4

    @property
    def personal(self) -> bool:
        return True

    def initial(self, setup: Setup) -> State:
        self.check_batches(setup)
        layout = Layout.of(Network(setup).shapes)
        if layout.size > np.iinfo(np.int32).max:
            raise UserError(f"method=fedweit cannot index a model of {layout.size:,} weights")
        no_units = np.packbits(np.zeros(layout.units, bool))
        return ServerState(layout.blocks, {}, no_units).pack()

    def broadcast(self, server: State) -> State:
        return State(server.arrays)

    def release(self, server: State) -> State:
        return State()

    def instructions(
        self, setup: Setup, server: State, memory: Memory, client: str, task: int
    ) -> State:
        """Return a random sample of others' adaptive weights, until the client reports the task."""
        state = ServerState.of(server)
        reported = state.reported
        if task in reported.get(client, []):
            return State()
        keys = []
        for other in sorted(reported.keys() - {client}):
            keys += [_knowledge_key(other, number) for number in reported[other]]
        order = numpy_generator(setup.seed, "knowledge", task, client).permutation(len(keys))
        chosen = order[: self.knowledge_size]
        arrays: Arrays = {}
        for number, index in enumerate(chosen):
            arrays |= prefixed(str(number), _knowledge(setup, state, memory, keys[index]))
        return State(arrays, {"entries": len(chosen)})

    def check_update(self, setup: Setup, server: State, update: Update) -> None:
        require_plain(update)
        arrays, layout = update.state.arrays, Layout(ServerState.of(server).layout)
        unexpected = [name for name in arrays if not name.startswith(("base.", "adaptive."))]
        if unexpected:
            raise BadUpdate(f"unexpected array {min(unexpected)!r}")
        layout.check_base(under("base", arrays))
        layout.check_adaptive(under("adaptive", arrays), self._most_adaptive(layout))

    def aggregate(
        self, setup: Setup, server: State, memory: Memory, updates: Sequence[Update], round_: int
    ) -> State:
        """Average each unit of the base over its senders, and store their adaptive weights."""
        state = ServerState.of(server)
        layout, reported = Layout(state.layout), dict(state.reported)
        sums, samples = np.zeros(layout.size), np.zeros(layout.size)
        for update in updates:
            arrays = update.state.arrays
            covered = layout.covered_weights(arrays["base.units"])
            sums[covered] += arrays["base.values"].astype(np.float64) * update.samples
            samples += covered * float(update.samples)
            memory.put(_knowledge_key(update.client, update.task), State(under("adaptive", arrays)))
            reported[update.client] = sorted({*reported.get(update.client, []), update.task})
        units = np.bitwise_or.reduce([update.state.arrays["base.units"] for update in updates])
        sent = samples > 0
        values = (sums[sent] / samples[sent]).astype(np.float32)
        renewed = {_knowledge_key(update.client, update.task) for update in updates}
        made_for = {key: size for key, size in state.made_for.items() if key not in renewed}
        return ServerState(state.layout, reported, units, values, made_for).pack()

    def widened(self, setup: Setup, server: State, memory: Memory, capacity_before: int) -> State:
        """Return the server's state with the new classes' units, which nobody has sent yet."""
        state, layout = ServerState.of(server), ServerState.of(self.initial(setup)).layout
        is_sent = np.unpackbits(state.units, count=Layout(state.layout).units)
        units = np.packbits(FlatGrowth(capacity_before, setup.capacity, row=1).vector(is_sent))
        made_for = {
            _knowledge_key(client, task): capacity_before
            for client, tasks in state.reported.items()
            for task in tasks
        }
        return replace(state, layout=layout, units=units, made_for=made_for | state.made_for).pack()

    def train(self, setup: Setup, job: Job) -> Trained:
        """Train the base and the task's weights, and send the strongest parts of both."""
        model = Decomposition(Network(setup), job.state, self.sparsity, self.drift)
        # The earlier tasks must be anchored before the base moves.
        model.enter_task(job.task, job.classes, job.instructions)
        model.take_base(job.shared.arrays)
        loss = self._descend(setup, job, model)
        part = replace(model.tasks[job.task], buffers=model.network.buffers())
        model.tasks[job.task] = part
        units = model.layout.strongest_units(to_array(part.logits), self.base_share)
        base = {"units": units, "values": to_array(model.base)[model.layout.covered_weights(units)]}
        adaptive = largest_entries(to_array(part.own), self._most_adaptive(model.layout))
        sent = State(prefixed("base", base) | prefixed("adaptive", adaptive))
        return Trained(sent, model.pack(), loss)

    def _descend(self, setup: Setup, job: Job, model: Decomposition) -> float:
        """Take a turn's steps on `model` in place, and return the mean cross-entropy."""
        part, losses = model.tasks[job.task], []
        earlier = [
            (model.mask(task), other.own) for task, other in model.tasks.items() if task != job.task
        ]
        # In every scenario, a task's weights only ever judge that task's classes.
        class_mask = model.network.mask(job.classes)
        learnt = [model.base, part.own, part.logits, part.attention]
        optimizer = self.new_optimizer([tensor.requires_grad_() for tensor in learnt])
        for x, y in self.scheduled_batches(setup, job, optimizer):
            loss = model.network.loss(model.weights(job.task), x, y, class_mask)
            losses.append(loss.detach())
            loss = loss + self.sparsity * part.logits.sigmoid().sum()
            gradients = torch.autograd.grad(loss, learnt, materialize_grads=True)
            for_base, for_adaptive, part.logits.grad, part.attention.grad = gradients
            with torch.no_grad():
                for mask, anchor in earlier:
                    for_base.add_(model.drift_gradient(mask, anchor))
                model.base.grad = for_base
                part.own.grad, signs = l1_gradient(part.own, for_adaptive, self.sparsity)
                optimizer.step()
                # A weight that would cross zero stops there, so that A holds exact zeros.
                part.own.mul_(signs).clamp_(min=0).mul_(signs)
        require_converging(learnt, self.learning_rate)
        return float(torch.stack(losses).mean())

    def predictor(self, setup: Setup, model: State, own: State) -> Predictor:
        """Return the client's own predictor, which uses the task only if the scenario names it."""
        network = Network(setup)
        network.freeze_statistics()
        client = Decomposition(network, own, self.sparsity, self.drift)
        weights = {task: client.weights(task) for task in client.tasks}

        @torch.no_grad()
        def with_task(x: Tensor, task: int) -> Tensor:
            """Score with the task's weights, or with the latest if the client missed it."""
            if client.current is None:
                return network(client.base, x)
            nearest = task if task in weights else client.current
            network.load_buffers(client.tasks[nearest].buffers)
            return network(weights[nearest], x)

        def without_task(x: Tensor, _: int) -> Tensor:
            """Score each task's classes with its own weights, so that the surest task wins."""
            best = torch.full((x.shape[0], setup.capacity), NEVER_LEARNT, device=x.device)
            for task, part in client.tasks.items():
                classes = list(part.classes)
                scores = with_task(x, task)[:, classes]
                best[:, classes] = best[:, classes].maximum(scores - scores.mean(1, keepdim=True))
            return best

        if setup.kind == "task" or not client.tasks:
            return with_task
        return without_task

    def _most_adaptive(self, layout: Layout) -> int:
        """Return the most adaptive weights that a client may send."""
        return int(self.adaptive_share * layout.size)


def l1_gradient(weights: Tensor, gradient: Tensor, strength: float) -> tuple[Tensor, Tensor]:
    """Return the steepest slope of loss + strength · |weights|₁, and each weight's allowed sign.

    `gradient` is that of the loss alone. A weight at zero stays there unless the loss pulls harder
    than the penalty.
    """
    signs = weights.sign()
    at_zero = 1 - signs.abs()
    slope = gradient.add(signs, alpha=strength)
    slope.addcmul_(at_zero, gradient.clamp(-strength, strength), value=-1)
    return slope, signs.addcmul_(at_zero, slope.sign(), value=-1)


def _knowledge(setup: Setup, server: ServerState, memory: Memory, key: str) -> Arrays:
    """Return stored adaptive weights, with their indices in the model as it now is."""
    adaptive = memory.get(key).arrays
    if key not in server.made_for:
        return adaptive
    _, features = server.layout[-2]  # the head's rows come last but for its biases
    growth = FlatGrowth(server.made_for[key], setup.capacity, features)
    return adaptive | {"indices": growth.indices(adaptive["indices"], Layout(server.layout).size)}


def _knowledge_key(client: str, task: int) -> str:
    return f"knowledge.{client}.{task}"
