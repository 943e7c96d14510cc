"""This module records what a real site's withdrawal has removed, and words that as its receipt."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from client_app.protocol.requests import Receipt
from continual.runtime.storage import write_atomically
from faircfl.core.superlink_mark import is_under_forgetful_superlink
from server_app.store.records import Removal, Removals, read_record, record_bytes
from server_app.store.stored_run import StoredRun
from server_app.withdrawal.remnants import Remnants, find_remnants, remove_remnants
from strategies.federation_state import FederationState

REMOVALS_FILE = "withdrawals.json"
MAX_REASON = 1000  # characters of a method's own text
_ALWAYS_STAYS = (
    "its name, its counts of samples and its scores, in the run's logs, notes and reports",
    "its share in the columns' means and spreads, where the run took those from the sites",
    "the older models that other sites have received",
    "any export or copy of an older model",
    "any backup of the server",
)
_IN_PLAIN_SUPERLINK = (
    "copies of its replies in the SuperLink's database, until the server's administrator starts "
    "the SuperLink with `faircfl flower flower-superlink`"
)


def purge_sites(folder: Path, federation: FederationState, sites: Sequence[str]) -> Remnants:
    """Remove the remnants of these withdrawn sites, and return them. Hold the folder's lock."""
    remnants = find_remnants(StoredRun.open(folder), federation, sites)
    # This is recorded first, since after a kill nobody could tell what was there.
    note_removal(folder, federation, sites, removing=list(remnants))
    remove_remnants(remnants)
    note_removal(folder, federation, sites, is_purged=True)
    return remnants


def note_removal(
    folder: Path,
    federation: FederationState,
    sites: Sequence[str],
    *,
    removing: Sequence[str] = (),
    is_purged: bool = False,
) -> None:
    """Add a step of these sites' withdrawal to the record. A simulation's clients need none.

    Args:
        folder: the run's folder.
        federation: the state in which the sites are withdrawn.
        sites: their names.
        removing: the kinds of remnants that are about to be removed.
        is_purged: whether none is left.
    """
    if not federation.has_real_sites:
        return
    removals, now = _stored_removals(folder), datetime.now(UTC).timestamp()
    for site in sites:
        before = removals.get(site, Removal(time=now))
        kinds = sorted({*before.kinds, *removing})
        removals[site] = Removal(time=now, kinds=kinds, is_purged=is_purged or before.is_purged)
    write_atomically(folder / REMOVALS_FILE, record_bytes(Removals(sites=removals), indent=1))


def settle_withdrawals(folder: Path, federation: FederationState) -> None:
    """Purge the real sites that have left, and give every withdrawal its receipt.

    This is safe to repeat. The newest model must have been published.
    """
    for site in federation.withdrawn:
        member, removal = federation.members[site], _stored_removals(folder).get(site)
        assert member.withdrawal is not None
        has_begun_purge = removal is not None and bool(removal.kinds)
        if (member.has_left or has_begun_purge) and not (removal and removal.is_purged):
            purge_sites(folder, federation, [site])
        elif removal is None:
            note_removal(folder, federation, [site])
        removal = _stored_removals(folder)[site]
        member.withdrawal.receipt = Receipt(
            time=datetime.fromtimestamp(removal.time, UTC),
            removed=list(_removed(federation, site, removal)),
            stays=list(_stays(folder, federation, site, removal)),
        )


def _stored_removals(folder: Path) -> dict[str, Removal]:
    file = folder / REMOVALS_FILE
    return read_record(Removals, file).sites if file.exists() else {}


def _removed(federation: FederationState, site: str, removal: Removal) -> Iterator[str]:
    member = federation.members[site]
    assert member.withdrawal is not None
    if member.learnt and member.withdrawal.model:
        yield (
            f"its part in the shared model, which from number {member.withdrawal.model} on is made "
            "from what the other sites have sent"
        )
    yield from (f"from the run's folder: {kind}" for kind in removal.kinds)


def _stays(folder: Path, federation: FederationState, site: str, removal: Removal) -> Iterator[str]:
    member = federation.members[site]
    assert member.withdrawal is not None
    if reason := member.withdrawal.why_part_stays:
        yield f"its part stays in the model, because {reason[:MAX_REASON]}"
        if federation.memory:
            yield "whatever the method keeps of its updates beside the model, such as a generator"
    elif member.learnt and member.withdrawal.model:
        yield "under a method whose sites train from the shared model, a trace in what others sent"
    if not removal.is_purged:
        for kind in find_remnants(StoredRun.open(folder), federation, [site]):
            yield f"in the run's folder, until its administrator purges it: {kind}"
    if not is_under_forgetful_superlink():
        yield _IN_PLAIN_SUPERLINK
    yield from _ALWAYS_STAYS
