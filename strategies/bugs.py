"""This module stops a simulation at a client's bug, which would otherwise pass for an outage."""

from collections.abc import Iterable, Iterator

from client_app.protocol.replies import Failure, Refusal, Reply
from faircfl.core.errors import UserError
from fairness.wording import printable
from strategies.exchange import Delivery


def stop_at_bug(deliveries: Iterable[Delivery]) -> None:
    """Raise `UserError` with the first traceback that a simulated client has sent, if any has."""
    for who, failure in _failures(deliveries):
        if failure.traceback:
            lines = [f"the code of {who} raised an exception.", *failure.traceback.splitlines()]
            lines.append("To let one client fail on purpose, raise faircfl.SimulatedFault.")
            raise UserError("\n".join(map(printable, lines)))


def _failures(deliveries: Iterable[Delivery]) -> Iterator[tuple[str, Failure]]:
    for delivery in deliveries:
        if isinstance(delivery.response, Refusal):
            yield "a node", delivery.response.failure
        elif isinstance(delivery.response, Reply):
            yield from sorted(delivery.response.errors.items())
