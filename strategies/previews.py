"""Clients that begin a period score it first, with a model that has not trained on it."""

from collections.abc import Iterable

from client_app import messages
from continual.methods.base import BadUpdate
from strategies import drift, screening
from strategies.federation_state import FederationState
from strategies.messaging import Delivery
from strategies.round import Round


def due(round_: Round, federation: FederationState) -> set[str]:
    members, number = federation.members, round_.record.round
    begun = {c for c in round_.present if members[c].since == number and members[c].period}
    return begun - round_.previewed


def take(
    round_: Round, federation: FederationState, deliveries: Iterable[Delivery], capacity: int
) -> None:
    for client, answer, _ in screening.answers(
        deliveries, messages.Counts, round_.record, "preview"
    ):
        try:
            if answer.counts:  # a small period may have no test samples
                screening.check_counts(answer, (), capacity)
                _note(round_, federation, client, answer)
        except BadUpdate as error:
            round_.record.fail(client, "preview", str(error))


def _note(round_: Round, federation: FederationState, client: str, answer: messages.Counts) -> None:
    """The log has it only if no other client has trained on that period."""
    member, labels = federation.members[client], round_.present[client].labels
    round_.previewed.add(client)
    if member.period not in federation.periods:
        round_.record.previews[client] = {"period": member.period, "counts": answer.counts}
    if member.last:
        member.drift += drift.of_accuracy(member.last.correct, answer.counts, labels, member.period)
