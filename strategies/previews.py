"""In a preview, a client that begins a period scores it with a model not yet trained on it."""

from collections.abc import Iterable

from client_app.protocol.replies import Counts
from continual.methods.base import BadUpdate
from strategies import drift, screening
from strategies.exchange import Delivery
from strategies.federation_state import FederationState
from strategies.round import Round


def clients_due(round_: Round, federation: FederationState) -> set[str]:
    """Return the clients that begin a period in this round, and have not yet previewed it."""
    members, number = federation.members, round_.record.round
    begun = {c for c in round_.present if members[c].since == number and members[c].period}
    return begun - round_.previewed


def record_previews(
    round_: Round, federation: FederationState, deliveries: Iterable[Delivery], capacity: int
) -> None:
    """Put the clients' previews into the round's record, and warn of any drop in accuracy."""
    for client, answer, _ in screening.answers(deliveries, Counts, round_.record, "preview"):
        try:
            if answer.counts:  # a small period may have no test samples
                screening.check_counts(answer, (), capacity)
                _record(round_, federation, client, answer)
        except BadUpdate as error:
            round_.record.fail(client, "preview", str(error))


def _record(round_: Round, federation: FederationState, client: str, answer: Counts) -> None:
    member, labels = federation.members[client], round_.present[client].labels
    round_.previewed.add(client)
    if member.period not in federation.periods:  # else the model has seen others' share of it
        round_.record.previews[client] = {"period": member.period, "counts": answer.counts}
    if member.last:
        member.drift += drift.accuracy_warnings(
            member.last.correct, answer.counts, labels, member.period
        )
