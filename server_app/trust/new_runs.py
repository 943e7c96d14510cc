"""This module signs a run that the user has asked for, before any folder holds it."""

from dataclasses import replace

from faircfl.config.plan import RunPlan
from server_app.trust.signatures import KEY_FILE, STATE_VARIABLE, claims_of, has_stored_key, sign

NO_KEY = (
    f"This machine keeps no private {KEY_FILE} for you, so later commands need --code for this "
    f"run's plug-ins. For new runs, set {STATE_VARIABLE} to a folder of your own."
)


def signed(plan: RunPlan) -> RunPlan:
    """Return a plan with its signature. A sweep signs its runs before any worker gets them."""
    if plan.signature:
        return plan
    signature = sign(claims_of(plan.config))
    notices = (NO_KEY,) if signature and not has_stored_key() else ()
    return replace(plan, signature=signature, notices=(*plan.notices, *notices))
