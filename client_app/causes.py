"""A real site tells the server only a code for why it failed. The detail stays in its own log."""

from typing import Literal

from faircfl.core.errors import UserError

Cause = Literal[
    "node",
    "exact",
    "schema",
    "plugin",
    "loosening",
    "data",
    "method",
    "diverged",
    "memory",
    "state",
    "fault",
    "left",
    "budget",
    "ledger",
]

# The server words each code itself, so no text of the site's is needed.
_EXPLANATIONS: dict[Cause, str] = {
    "node": "its --node-config, its policy file or its folder cannot be used",
    "exact": "it sends only private releases, and the run asks for exact ones. Start a new run "
    "without privacy.exact, or ask the site to set exact = true in its policy",
    "schema": "it has not approved the run's schema. Send it the run's schema.yaml, and if "
    "that has grown, the first one too",
    "plugin": "its policy does not list the run's plug-in or encoder. It must install that, and "
    "list it under classes or encoders",
    "loosening": "the run asks for more than its policy allows. Leave data.group, data.encoding "
    "and the like to the schema and to the site",
    "data": "it cannot use one of its files, or has none",
    "method": "the method refused its data or the run's settings",
    "diverged": "its training diverged. Lower method.learning_rate",
    "memory": "it ran out of memory. Lower method.batch_size, or use a smaller model",
    "state": "it starts afresh, because its stored state cannot be read",
    "fault": "the code that it runs raised an exception",
    "left": "it has left the run",
    "budget": "it declines, because the privacy budget of some of its rows is used up",
    "ledger": "its record of the privacy budget that it has spent is lost or unusable",
}
# With these causes, a site could have done what was asked, and its policy said no.
REFUSALS: tuple[Cause, ...] = ("exact", "schema", "plugin", "loosening", "left", "budget")


class SiteError(UserError):
    """This error knows the code by which the server hears of it.

    Args:
        cause: that code.
        detail: the whole message, for the site's log.
    """

    def __init__(self, cause: Cause, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause


def explanation_of(cause: Cause) -> str:
    """Return what the server says of a site that has sent this code."""
    return f"{_EXPLANATIONS[cause]}. At the site, `faircfl site log` has the detail"
