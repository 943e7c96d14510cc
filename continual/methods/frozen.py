"""The control that never learns. DAF and DFF call it fair, which shows what they cannot see."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from continual.methods.base import Job, Method, Predictor, Setup, Trained, Update, require_like
from continual.models.base import Classifier
from continual.seeding import seeded_layers
from continual.state import Memory, State, load_weights, weights_of


def new_classifier(setup: Setup) -> Classifier:
    with seeded_layers(setup.seed, "model"):
        return Classifier(setup.architecture, setup.spec, setup.capacity)


@dataclass(frozen=True)
class Frozen(Method):
    # Otherwise its answers would change as the federation meets classes.
    answers_any_class: ClassVar[bool] = True

    def initial(self, setup: Setup) -> State:
        return State(weights_of(new_classifier(setup)))

    def broadcast(self, server: State) -> State:
        return State()

    def check_update(self, setup: Setup, server: State, update: Update) -> None:
        require_like(update.state.arrays, {})

    def aggregate(
        self, setup: Setup, server: State, memory: Memory, updates: Sequence[Update], round_: int
    ) -> State:
        return server

    def train(self, setup: Setup, job: Job) -> Trained:
        return Trained(State(), State())

    def predictor(self, setup: Setup, model: State, own: State) -> Predictor:
        classifier = new_classifier(setup)
        load_weights(classifier, model.arrays)
        classifier.to(setup.device).eval()
        return lambda x, task: classifier(x)
