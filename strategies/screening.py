"""A reply passes these checks before it can touch the model or the scores.

The checks of one answer raise `BadUpdate`, with a cause that follows the client's name.
"""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np
from flwr.app import RecordDict
from pydantic import BaseModel, ValidationError

from client_app import wire
from client_app.protocol.fields import own_key
from client_app.protocol.replies import Counts, Evaluation, Failure, Margins, Refusal, Reply
from continual import calibration
from continual.methods.base import BadUpdate
from continual.prediction import LAST_BIN
from continual.state import Arrays, first_non_finite
from faircfl.core.limits import MAX_GROUPS
from strategies.exchange import Delivery, malformed
from strategies.round import RoundRecord, Stage

LARGEST_VALUE = 1e6

Answer = TypeVar("Answer", bound=BaseModel)


def answers(
    deliveries: Iterable[Delivery],
    form: type[Answer],
    record: RoundRecord,
    stage: Stage,
    may_be_away: bool = False,
) -> Iterator[tuple[str, Answer, RecordDict]]:
    """Yield each well-formed answer, in the order of the clients' names.

    Args:
        deliveries: what came back from the nodes.
        form: the type that an answer must have.
        record: gets the failure of every client that was asked and is not yielded.
        stage: the stage under which those failures are recorded.
        may_be_away: whether a client may be missing from its node's reply without failing.

    Yields:
        The client's name, its answer, and the records that hold its node's arrays.
    """
    by_client: dict[str, Delivery] = {}
    for delivery in map(_without_impostors, deliveries):
        by_client |= dict.fromkeys(delivery.clients, delivery)
    for client, (_, _, reply, content) in sorted(by_client.items()):
        if isinstance(reply, Refusal):
            record.fail(client, stage, reply.failure.explanation, reply.failure.kind)
            continue
        assert isinstance(reply, Reply)
        if lost := reply.lost_states.get(client):
            record.fail(client, "state", lost.explanation)
        if failure := reply.errors.get(client):
            record.fail(client, stage, failure.explanation, failure.kind)
        elif client in reply.answers:
            try:
                answer = form.model_validate(reply.answers[client])
            except ValidationError as error:
                record.fail(client, stage, malformed(error))
            else:
                yield client, answer, content
        elif not may_be_away:
            record.fail(client, stage, "its node did not answer for it")


def _without_impostors(delivery: Delivery) -> Delivery:
    """A reply that speaks for a client whom its node was not asked about becomes a refusal."""
    reply = delivery.response
    if isinstance(reply, Reply) and (others := reply.answers.keys() - set(delivery.clients)):
        failure = Failure(text=f"its node answered in another client's name, {min(others)!r}")
        return delivery._replace(response=Refusal(failure=failure))
    return delivery


def summed(counts: Iterable[tuple[int, int]]) -> tuple[int, int]:
    """Return the correct answers and the samples of several cells together."""
    cells = list(counts)
    return sum(correct for correct, _ in cells), sum(samples for _, samples in cells)


def update_arrays(content: RecordDict, client: str, samples: int, limit_mb: float) -> Arrays:
    """Return the arrays of a client's update, if they are small enough and hold sane numbers."""
    key = own_key(client)
    if (size := wire.size_of(content, key) / 1e6) > limit_mb:
        raise BadUpdate(f"its update of {size:.3g} MB is over faults.max_reply_mb ({limit_mb:g})")
    try:
        arrays = wire.arrays_of(content, key)
    except Exception as error:  # NumPy's reader raises many kinds
        raise BadUpdate(f"its arrays cannot be read: {error}") from None
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            raise BadUpdate(f"array {name!r} does not hold numbers")
        # Weights stay far below this, and so do sums over the samples. A diverged model does not,
        # and once averaged in, it would make every other client diverge.
        if array.dtype.kind == "f" and (np.abs(array) > max(LARGEST_VALUE, 10 * samples)).any():
            raise BadUpdate(f"array {name!r} holds an infinite or absurdly large value")
    if with_nan := first_non_finite(arrays):
        raise BadUpdate(f"array {with_nan!r} holds NaN")
    return arrays


def check_counts(evaluation: Counts, logged: Iterable[str], most_classes: int) -> None:
    """Check that counts are possible, and that with the classes `logged` they are not too many."""
    if (met := len({*logged, *evaluation.counts})) > most_classes:
        raise BadUpdate(f"it has reported {met} classes, more than it can have met")
    if not any(total for _, total in evaluation.counts.values()):
        raise BadUpdate("it has no samples to be evaluated on")
    for label, (correct, total) in evaluation.counts.items():
        if correct > total:
            raise BadUpdate(f"impossible counts for class {label!r}: {correct} correct of {total}")


def check_groups(evaluation: Counts) -> None:
    """Check that each class's counts by group add up to its counts."""
    for label, counts in evaluation.counts.items():
        parts = list(evaluation.groups.get(label, {}).values())
        if (
            len(parts) > MAX_GROUPS + 1  # and those whose group is unknown
            or any(correct > total for correct, total in parts)
            or summed(parts) != counts
        ):
            raise BadUpdate(f"its groups do not make up its counts for class {label!r}")


def check_details(evaluation: Evaluation) -> None:
    """Check that the counts among own labels, and the score bins, are of the samples counted."""
    counts, own = evaluation.counts, evaluation.own
    if own.keys() != counts.keys() or any(own[name] > total for name, (_, total) in counts.items()):
        raise BadUpdate("its counts among its own labels are impossible")
    bins = [item for label in evaluation.bins or () for item in label.items()]
    if evaluation.bins and (
        any(not 0 < abs(number) <= LAST_BIN for number, _ in bins)
        or sum(samples for _, samples in bins) != sum(total for _, total in counts.values())
    ):
        raise BadUpdate("its score bins do not hold the samples that it counted")


def check_margins(answer: Margins, capacity: int) -> None:
    """Check that the margins are of classes and bins that exist."""
    for counts in answer.margins.values():
        for number, bins in counts.items():
            if not 0 <= number < capacity or any(abs(b) > calibration.LAST_BIN for b in bins):
                raise BadUpdate("it counted margins that no model has")
