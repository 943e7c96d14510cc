"""This is the server's half of calibration: it picks whom to ask for margins, and fits them."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import get_args

from client_app.protocol.fields import Owner
from client_app.protocol.replies import Margins
from continual.calibration import Calibration
from continual.calibration_fit import fit_calibration
from continual.data.splitting import TEST_SHARE, VALIDATION_SHARE
from continual.data.types import Spec
from continual.methods.base import BadUpdate, Method
from continual.runtime.seeding import numpy_generator
from faircfl.config.schema import Config
from faircfl.config.sources import is_public, is_users_own
from strategies import screening
from strategies.exchange import Delivery
from strategies.federation_state import Member
from strategies.round import RoundRecord

MOST_CLIENTS, MOST_HISTOGRAMS = 200, 10_000


def clients_to_calibrate(present: Collection[str], classes: int, seed: int) -> set[str]:
    """Return a random sample of the clients. Each sends a histogram for each of the `classes`."""
    count = min(MOST_CLIENTS, max(1, MOST_HISTOGRAMS // max(classes, 1)))
    return set(numpy_generator(seed, "calibration").permutation(sorted(present))[:count].tolist())


def usable_margins(
    deliveries: Iterable[Delivery], record: RoundRecord, capacity: int
) -> dict[str, Margins]:
    """Return each client's margins if they are possible, and record the others' failures."""
    usable = {}
    for client, answer, _ in screening.answers(deliveries, Margins, record, "evaluate"):
        try:
            screening.check_margins(answer, capacity)
        except BadUpdate as error:
            record.fail(client, "evaluate", str(error))
        else:
            usable[client] = answer
    return usable


def may_change_answers(config: Config, method: Method, spec: Spec) -> bool:
    """Return whether calibration may favour some classes, and so change a model's answers.

    It may on the user's own data, where the model is for use. A benchmark must score the method's
    own answers, since the validation samples of earlier tasks would undo its forgetting. Nor do
    offsets that are fitted among all classes suit a model that is told the task, or never learns.
    """
    source = config.data["_target_"]
    is_own = is_users_own(source) or (spec.table is not None and not is_public(source))
    return is_own and config.scenario.kind != "task" and not method.answers_any_class


def fit_calibrations(
    answers: Sequence[Margins], members: Mapping[str, Member], with_offsets: bool
) -> dict[Owner, Calibration]:
    """Return a calibration for the shared and the personal model, where there are margins."""
    # Simulated clients may all hold the same validation samples, which must not count many times.
    training_samples = sum(sum(member.samples.values()) for member in members.values())
    most_samples = training_samples * VALIDATION_SHARE / (1 - VALIDATION_SHARE - TEST_SHARE)
    training = sum((Counter(each.training) for each in answers), Counter[int]())
    fitted = {
        owner: fit_calibration(
            (each.margins.get(owner, {}) for each in answers), most_samples, with_offsets, training
        )
        for owner in get_args(Owner)
    }
    return {owner: found for owner, found in fitted.items() if found}
