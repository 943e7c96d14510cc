"""The checks that a reply passes before it can touch the model or the scores."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np
from flwr.app import RecordDict
from pydantic import BaseModel, ValidationError

from client_app import messages
from continual import calibration
from continual.methods.base import BadUpdate
from continual.prediction import LAST_BIN
from continual.state import Arrays, first_non_finite
from faircfl.core.limits import MAX_GROUPS
from strategies.messaging import Delivery, malformed
from strategies.round import RoundRecord

LARGEST_VALUE = 1e6

Body = TypeVar("Body", bound=BaseModel)


def answers(
    deliveries: Iterable[Delivery],
    form: type[Body],
    record: RoundRecord,
    stage: str,
    may_be_away: bool = False,
) -> Iterator[tuple[str, Body, RecordDict]]:
    """Each well-formed answer, by client name. Every other client's failure is recorded."""
    by_client = {client: delivery for delivery in deliveries for client in delivery.clients}
    refusals = {d.node: _refusal(d) for d in {d.node: d for d in by_client.values()}.values()}
    for client, (node, _, reply, content) in sorted(by_client.items()):
        if client in reply.warnings:
            record.fail(client, "state", reply.warnings[client])
        if cause := refusals[node] or reply.errors.get(client):
            record.fail(client, stage, cause)
        elif client in reply.answers:
            try:
                answer = form.model_validate(reply.answers[client])
            except ValidationError as error:
                record.fail(client, stage, malformed(error))
            else:
                yield client, answer, content
        elif not may_be_away:
            record.fail(client, stage, "its node did not answer for it")


def _refusal(delivery: Delivery) -> str | None:
    if strangers := sorted(delivery.reply.answers.keys() - set(delivery.clients)):
        return f"its node answered in another client's name, {strangers[0]!r}"
    return delivery.reply.refusal


def update_arrays(content: RecordDict, client: str, samples: int, limit_mb: float) -> Arrays:
    key = messages.own_record(client)
    if (size := messages.size_of(content, key) / 1e6) > limit_mb:
        raise BadUpdate(f"its update of {size:.3g} MB is over faults.max_reply_mb ({limit_mb:g})")
    try:
        arrays = messages.arrays_of(content, key)
    except Exception as error:  # NumPy's reader raises many kinds
        raise BadUpdate(f"its arrays cannot be read: {error}") from None
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            raise BadUpdate(f"array {name!r} does not hold numbers")
        # Weights stay far below this, and so do sums over the samples. A diverged model does not,
        # and once averaged in, it would make every other client diverge.
        if array.dtype.kind == "f" and (np.abs(array) > max(LARGEST_VALUE, 10 * samples)).any():
            raise BadUpdate(f"array {name!r} holds an infinite or absurdly large value")
    if name_ := first_non_finite(arrays):
        raise BadUpdate(f"array {name_!r} holds NaN")
    return arrays


def check_counts(evaluation: messages.Counts, logged: Iterable[str], most_classes: int) -> None:
    """`logged` is the classes that the client has reported before."""
    if (met := len({*logged, *evaluation.counts})) > most_classes:
        raise BadUpdate(f"it has reported {met} classes, more than it can have met")
    if not any(total for _, total in evaluation.counts.values()):
        raise BadUpdate("it has no samples to be evaluated on")
    for label, (correct, total) in evaluation.counts.items():
        if correct > total:
            raise BadUpdate(f"impossible counts for class {label!r}: {correct} correct of {total}")


def check_groups(evaluation: messages.Counts) -> None:
    for label, counts in evaluation.counts.items():
        parts = list(evaluation.groups.get(label, {}).values())
        if (
            len(parts) > MAX_GROUPS + 1  # and those whose group is unknown
            or any(correct > total for correct, total in parts)
            or tuple(map(sum, zip((0, 0), *parts, strict=True))) != counts
        ):
            raise BadUpdate(f"its groups do not make up its counts for class {label!r}")


def check_details(evaluation: messages.Evaluation) -> None:
    """Its own-label counts and its score bins must be of the samples that it counted."""
    counts, own = evaluation.counts, evaluation.own
    if own.keys() != counts.keys() or any(own[name] > total for name, (_, total) in counts.items()):
        raise BadUpdate("its counts among its own labels are impossible")
    bins = [item for label in evaluation.bins or () for item in label.items()]
    if evaluation.bins and (
        any(not 0 < abs(number) <= LAST_BIN for number, _ in bins)
        or sum(samples for _, samples in bins) != sum(total for _, total in counts.values())
    ):
        raise BadUpdate("its score bins do not hold the samples that it counted")


def check_margins(evaluation: messages.Evaluation, capacity: int) -> None:
    for counts in evaluation.margins.values():
        for number, bins in counts.items():
            if not 0 <= number < capacity or any(abs(b) > calibration.LAST_BIN for b in bins):
                raise BadUpdate("it counted margins that no model has")
