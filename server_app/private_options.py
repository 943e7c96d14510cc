"""This module sees that privacy ignores none of a new run's options in silence."""

from dataclasses import replace

from faircfl.config import plugins
from faircfl.config.plan import RunPlan
from faircfl.core.errors import UserError

IN_A_SIMULATION = "Leave that out, or drop privacy.epsilon"
AT_REAL_SITES = "Leave that out. Only a run with privacy.exact=true can use it"
IN_A_SWEEP = (
    "Leave that out, or put the runs with privacy.epsilon=null in a sweep of their own. "
    "If both sweeps have the same output, one report covers them"
)


def checked_for_privacy(plan: RunPlan, advice: str) -> RunPlan:
    """Return a new run's plan, with a notice of any preset's option that privacy passes over.

    Args:
        plan: the plan, with its ε settled.
        advice: how a refusal ends.

    Raises:
        UserError: if the user has set an option of the method that has no effect under privacy.
    """
    config = plan.config
    if not config.epsilon:
        return plan
    method = plugins.load(config, "method")
    unused, lead = method.unused_under_privacy, f"method={config.method['name']} has no use for"
    if refused := [f"method.{option}" for option in unused if option in plan.set_options]:
        raise UserError(f"Under privacy, {lead} {', '.join(refused)}. {advice}")
    defaults = plugins.defaults_of(type(method))
    notices = [
        f"under privacy, {lead} a preset's method.{option}"
        for option in unused
        if option in config.method and config.method[option] != defaults.get(option)
    ]
    return replace(plan, notices=tuple(dict.fromkeys([*plan.notices, *notices])))
