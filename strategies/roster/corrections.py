"""This module decides what becomes of a learnt period whose data has changed."""

from collections.abc import Callable, Iterable

from client_app.protocol.replies import Presence, Revision
from continual.data.names import listed
from strategies.federation_state import Member

# It takes a task's number, and returns whether the method can replace what it learnt from it.
CanCorrect = Callable[[int], bool]


def uncorrectable(member: Member, presence: Presence, can_correct: CanCorrect) -> list[Revision]:
    """Return the changed periods that the method has learnt and cannot take back."""
    return [each for each in member.outdated(presence.revisions) if not can_correct(each.task)]


def cannot_correct(tasks: Iterable[str]) -> str:
    """Return the refusal of these changed tasks, with the ways to go on."""
    return (
        f"The data has changed since the run used it: {listed(tasks, 5)}. This run cannot take "
        "back what it learnt from that. Put back what was there, or start a new run. To go on with "
        "it as it is, which unlearns nothing, resume with faults.accept_changed_data=true"
    )


def accept_change(member: Member, revision: Revision, round_: int, one_turn: bool) -> None:
    """Take a period as it is now. If it is the client's current task, it is trained on again."""
    member.learnt_revisions[revision.task] = revision.number
    if revision.task == member.task and not one_turn:
        member.untrained, member.since = True, round_
