"""This module tells which real sites have left a run. Only a site's own node can say so."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from client_app.protocol.replies import Refusal
from client_app.protocol.requests import Receipt
from strategies.exchange import Delivery
from strategies.federation_state import Member


class SitesLeft(Exception):
    """Some members have left, so the round under way is given up and they must be withdrawn.

    Attributes:
        nodes: the node of each of those sites.
        staying: how many others were connected, or None if the sites were still joining.
    """

    def __init__(self, nodes: dict[str, int], staying: int | None) -> None:
        super().__init__(*nodes)
        self.nodes, self.staying = nodes, staying


class NoSiteRemains(Exception):
    """Every member has been withdrawn, and no other site is expected."""


def leaving_name(delivery: Delivery) -> str | None:
    """Return the name under which a node says that it has left, if it says so."""
    response = delivery.response
    if isinstance(response, Refusal) and response.failure.cause == "left":
        return response.site
    return None


def new_leavers(deliveries: Iterable[Delivery], members: Mapping[str, Member]) -> dict[str, int]:
    """Return the members, with their nodes, of whose leaving these deliveries are the news."""
    claims = ((leaving_name(delivery), delivery.node) for delivery in deliveries)
    return {
        name: node
        for name, node in claims
        if name and name in members and members[name].node == node and not members[name].has_left
    }


def receipt_for_stranger() -> Receipt:
    """Return the receipt of a site that left before any committed round had counted it."""
    stays = ["at most its name, in the run's logs. The run has stored no update of this site"]
    return Receipt(time=datetime.now(UTC), removed=[], stays=stays)
