"""Learning without forgetting (Li and Hoiem, 2016).

On the current task's samples, the model imitates what an earlier one says of the earlier classes.
"""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from continual.methods.base import Job, Setup
from continual.methods.gradient import GradientMethod, TrainingContext
from continual.methods.network import Network
from continual.models.base import Classifier
from continual.state import Arrays, State, TypedState
from faircfl.config.fields import Positive, Weight


@dataclass(frozen=True)
class ClientState(TypedState):
    teacher: Arrays  # the server's model when the client first trained in ...
    task: int | None = None
    classes: list[int] = field(default_factory=list)  # that the teacher is asked about


@dataclass(frozen=True)
class FedAvgLwf(GradientMethod):
    distillation: Weight = 1.0  # of the imitation, beside the task's own loss; 0 is FedAvg
    temperature: Positive = 2.0  # above 1, unlikely classes count for more in the imitation

    def _entering(self, job: Job) -> Job:
        state = ClientState.of(job.state)
        if state.task != job.task:
            old = [label for label in job.known if label not in job.classes]
            if len(old) < 2:  # one class always has the probability 1
                old = [] if state.task is None else list(job.known)
            state = ClientState(job.shared.arrays if old else {}, job.task, old)
        return replace(job, state=state.pack())

    def loss(self, model: Classifier, x: Tensor, y: Tensor, context: TrainingContext) -> Tensor:
        scores = model(x).float()
        loss = F.cross_entropy(scores + context.mask, y)
        if (found := context.once(_teacher)) is None:
            return loss
        teacher, classes = found
        target, own = (
            F.log_softmax(each[:, classes] / self.temperature, 1)
            for each in (teacher(x).float(), scores)
        )
        imitation = F.kl_div(own, target, reduction="batchmean", log_target=True)
        # The square keeps the gradient's size the same at any temperature.
        return loss + self.distillation * self.temperature**2 * imitation

    def remember(self, setup: Setup, job: Job, network: Network, weights: Tensor) -> State:
        return job.state


def _teacher(context: TrainingContext) -> tuple[Classifier, Tensor] | None:
    state = ClientState.of(context.job.state)
    if not state.classes:
        return None
    classes = torch.tensor(state.classes, device=context.setup.device)
    return replace(context, start=state.teacher).received, classes
