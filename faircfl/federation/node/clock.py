"""This module lets a node work with a clock that is a little wrong, and names one that is far out.

A node signs each call with the time. The SuperLink accepts a signature that is up to 305 s old, but
at most 5 s ahead, and answers any other with the same 401 as a wrong key.
"""

from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from importlib import import_module
from typing import Any

import httpx
from flwr.supercore.date import now
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

# More would not help: a reply from further ahead may seem to come after its request has expired.
BACKDATING = timedelta(seconds=55)
# A rejected call with a smaller difference was not rejected for its time.
_HARMLESS_SECONDS = 50


class Rejections:
    """This backdates the node's signatures from when it is made, and watches for a 401.

    Attributes:
        cause: why the server last rejected a call, or None if it has not.
    """

    def __init__(self) -> None:
        self.cause: str | None = None
        rejections = self

        class Watching(NodeAuthHttpInterceptor):
            def intercept(self, context: Any, call_next: Any) -> httpx.Response:
                response = super().intercept(context, call_next)
                if response.status_code == httpx.codes.UNAUTHORIZED:
                    rejections.cause = why_rejected(response.headers.get("date", ""), now())
                return response

        signing: Any = import_module("flwr.supernode.node_auth_http_interceptor")
        signing.now = lambda: now() - BACKDATING
        connection: Any = import_module("flwr.supernode.fleet_http_connection")
        connection.NodeAuthHttpInterceptor = Watching


def why_rejected(servers_date: str, own_time: datetime) -> str:
    """Return the cause of a 401, given the answer's Date header and the time on this machine."""
    try:
        ahead = (own_time - parsedate_to_datetime(servers_date)).total_seconds()
    except (ValueError, TypeError):
        return "the server rejects this node's calls. Check its key, and both machines' clocks"
    if abs(ahead) < _HARMLESS_SECONDS:
        return "the server no longer accepts this node's key. Have it registered again"
    return (
        f"this machine's clock is {abs(ahead):.0f} s {'ahead of' if ahead > 0 else 'behind'} the "
        "server's, so the server rejects its calls. Set the wrong clock, for instance with "
        "`timedatectl set-ntp true`, and start the node again"
    )
