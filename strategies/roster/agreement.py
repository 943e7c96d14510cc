"""These functions reach the federation's agreement, and hold each client to it."""

from collections.abc import Sequence

from client_app.protocol.replies import Hello, Presence
from client_app.protocol.requests import Agreement
from continual.data.names import spelling_key
from continual.data.pixels import depth_mismatch
from continual.data.scaling import Moments, combine_moments, public_scaling
from continual.data.types import Spec


def agree(
    hellos: Sequence[Hello], moments: Sequence[Moments], max_classes: int | None
) -> Agreement:
    """Return a new run's agreement.

    Args:
        hellos: those of the nodes that take part. They all have the same spec.
        moments: each client's column statistics, from which the scaling is computed. Under
            privacy they are empty, and the scaling is a public one.
        max_classes: the model's capacity, or None for the most that any node asks for.
    """
    spec = hellos[0].spec
    capacity = max_classes or max(hello.class_count for hello in hellos)
    scaling = combine_moments(spec, moments) if any(moments) else public_scaling(spec)
    return Agreement(spec=spec, scaling=scaling, capacity=capacity)


def mismatch(found: Spec, agreed: Spec) -> str:
    """Return a clause that says how a client's samples differ from the federation's."""
    if found.bits != agreed.bits:
        return depth_mismatch(found, agreed)
    if odd := sorted(set(found.columns) ^ set(agreed.columns)):
        return f"its columns differ from the federation's in {', '.join(odd[:5])}"
    return (
        f"its samples are {found.kind} {found.shape} with {len(found.scaled)} scaled columns; "
        f"the federation's are {agreed.kind} {agreed.shape} with {len(agreed.scaled)}"
    )


def new_labels(agreement: Agreement, presence: Presence) -> list[str]:
    """Return the client's labels that the federation has not met, in the order of their numbers."""
    revised = (label for revision in presence.revisions for label in revision.labels)
    return sorted(
        {*presence.labels, *presence.public_labels, *revised}.difference(agreement.labels)
    )


def misspelling(agreement: Agreement, labels: Sequence[str]) -> str | None:
    """Return a complaint if one of these new labels is a known one in another spelling."""
    spellings = {spelling_key(label): label for label in agreement.labels if len(label) > 1}
    for label in labels:
        if known := spellings.get(spelling_key(label)):
            return f"its class {label!r} looks like the federation's {known!r}. Spell them the same"
    return None
