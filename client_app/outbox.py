"""The outbox is the one exit from a node. `RULES` lists all that can pass through it.

Handlers return values and never touch a Flower message. `release` applies the node's policy to
such a value field by field, and serialises it. A field without a rule makes the reply a refusal.
"""

import logging
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from typing import Any, NamedTuple, TypeVar

from flwr.app import RecordDict

from client_app.out_of_memory import explaining_memory
from client_app.policy import STRICTEST, STRICTEST_IN_SIMULATION, Policy
from client_app.protocol.fields import Model
from client_app.protocol.replies import (
    Acknowledgement,
    Counts,
    Evaluation,
    EvaluationReply,
    Failure,
    Hello,
    Margins,
    NoisyPeriod,
    NoisyScores,
    NoisyValues,
    Presence,
    Refusal,
    Reply,
    Response,
    Revision,
    SimulatedData,
    Training,
)
from client_app.wire import Packer
from continual.data.scaling import Moments
from continual.data.schema.statement import Schema
from continual.data.types import Spec
from continual.privacy.small_cells import guarded_moments, merged_bins, merged_margins
from faircfl.core.errors import UserError

logger = logging.getLogger(__name__)

# A rule takes a field's value, and returns what may be sent in its place.
Rule = Callable[[Any, Policy], Any]
Sent = TypeVar("Sent", bound=Model | Spec)
Names = TypeVar("Names", bound=Iterable[str])

_SOME_FALLBACK = "Its own log says which, and why"


class Sender(NamedTuple):
    """A sender is the real site whose reply passes through the outbox.

    Attributes:
        name: by which a refusal introduces it, if it has a usable one.
        record: enters a reply in its log, as `Recorder.record` does. Nothing is sent before that.
    """

    name: str | None
    record: Callable[[Response, Response, RecordDict], None]


class Withheld(Exception):
    """A handler returned something that the rules do not let out. That is a fault in faircfl."""


def release(
    handle: Callable[[], tuple[Response, Policy]], site: Sender | None = None
) -> RecordDict:
    """Handle a request, and return the content of the Flower message that answers it.

    Args:
        handle: does the work, and returns its response with the policy that governs it.
        site: the real site that is answering, or None in a simulation.

    Returns:
        The response as the rules let it out. Any exception becomes a `Refusal`, which passes the
        rules too, so that Flower never gets one to send on by itself.
    """
    try:
        with explaining_memory():
            return _packed(*handle(), site)
    except Exception as error:
        if not isinstance(error, UserError):
            logger.exception("faircfl: this node could not answer the server")
        refusal = Refusal(failure=Failure.of(error, "data"), site=site.name if site else None)
    try:
        return _packed(refusal, STRICTEST if site else STRICTEST_IN_SIMULATION, site)
    except (OSError, UserError) as error:
        logger.error("faircfl: no data is sent, as the site's log cannot be written: %s", error)
        refusal.failure = Failure(text="", cause="node")
        return _packed(refusal, STRICTEST, None)


def _packed(response: Response, policy: Policy, site: Sender | None) -> RecordDict:
    sent = apply_rules(response, policy)
    content = Packer(join_arrays=policy.is_real_site).pack(sent)
    if site:
        site.record(response, sent, content)
    return content


def apply_rules(value: Sent, policy: Policy) -> Sent:
    """Return a copy of a reply, or of a part of one, in which each field has passed its rule.

    Raises:
        Withheld: if a field has no rule, or its value breaks the policy.
    """
    kind, fields = type(value), vars(value)
    if policy.is_private and policy.is_real_site and isinstance(value, Counts | Margins):
        raise Withheld(f"a private site sends no exact {kind.__name__}")
    rules = next((RULES[base] for base in kind.__mro__ if base in RULES), {})
    if unruled := sorted(fields.keys() - rules.keys()):
        raise Withheld(f"the outbox has no rule for {kind.__name__}.{unruled[0]}")
    passed = copy(value)
    vars(passed).update({name: rules[name](field, policy) for name, field in fields.items()})
    return passed


def _unchanged(value: Any, policy: Policy) -> Any:
    return value


def _never(value: Any, policy: Policy) -> None:
    return None


def _nested(value: Sent | None, policy: Policy) -> Sent | None:
    return None if value is None else apply_rules(value, policy)


def _each(values: Iterable[Model], policy: Policy) -> list[Model]:
    return [apply_rules(value, policy) for value in values]


def _each_value(values: Mapping[str, Model], policy: Policy) -> dict[str, Model]:
    return {key: apply_rules(value, policy) for key, value in values.items()}


def _only_in_simulation(value: Model | None, policy: Policy) -> Model | None:
    return None if policy.is_real_site else _nested(value, policy)


def _none_under_privacy(flags: list[Any], policy: Policy) -> list[Any]:
    return [] if policy.is_private else flags


def _blank_at_real_site(text: str, policy: Policy) -> str:
    return "" if policy.is_real_site else text


def _without_causes_at_real_site(fallbacks: list[str], policy: Policy) -> list[str]:
    return [_SOME_FALLBACK] if policy.is_real_site and fallbacks else fallbacks


def _require_listed_labels(names: Names, policy: Policy) -> Names:
    """Refuse a label that the site's schema lacks. In a log's name, a period may follow it."""
    if policy.is_real_site:
        schema = policy.schema or Schema()
        known = {*schema.labels, *schema.logged_names}
        in_later_period = tuple(f"{label}@" for label in known)
        if any(name not in known and not name.startswith(in_later_period) for name in names):
            raise Withheld("a label is not in the approved schema")
    return names


def _blank_sparse_columns(moments: Mapping[str, Moments], policy: Policy) -> dict[str, Moments]:
    if policy.is_private:
        return {client: [] for client in moments}
    return {client: guarded_moments(own, policy.min_count) for client, own in moments.items()}


def _merge_small_bins(bins: Iterable[Mapping[int, int]] | None, policy: Policy) -> Any:
    """The merged bins are sorted too, so that their order says nothing about the samples."""
    return None if bins is None else tuple(merged_bins(own, policy.min_count) for own in bins)


def _merge_small_margin_bins(margins: Mapping[str, Any], policy: Policy) -> Any:
    if policy.min_count == 1:  # nothing would change, and there is a histogram for every class
        return margins
    return {owner: merged_margins(counts, policy.min_count) for owner, counts in margins.items()}


def _require_large(samples: int, policy: Policy) -> int:
    """Refuse a count under `min_count`. `Policy.usable` should have removed its samples."""
    if 0 < samples < policy.min_count:
        raise Withheld(f"a count is of fewer than {policy.min_count} samples (min_count)")
    return samples


def _require_each_large(samples: Iterable[int], policy: Policy) -> list[int]:
    return [_require_large(count, policy) for count in samples]


def _require_large_classes(samples: Mapping[int, int], policy: Policy) -> dict[int, int]:
    return {number: _require_large(count, policy) for number, count in samples.items()}


def _require_large_cells(counts: Mapping[str, tuple[int, int]], policy: Policy) -> Any:
    for _correct, samples in counts.values():
        _require_large(samples, policy)
    return counts


def _require_sound_counts(counts: Mapping[str, tuple[int, int]], policy: Policy) -> Any:
    return _require_listed_labels(_require_large_cells(counts, policy), policy)


def _require_listed_groups(groups: Names, policy: Policy) -> Names:
    known = {"", *(policy.schema or Schema()).listed_groups}
    if policy.is_real_site and not known.issuperset(groups):
        raise Withheld("a group is not in the approved schema")
    return groups


def _require_sound_groups(groups: Mapping[str, Mapping[str, Any]], policy: Policy) -> Any:
    for counts in groups.values():
        _require_listed_groups(_require_large_cells(counts, policy), policy)
    return _require_listed_labels(groups, policy)


_REPLY_RULES: dict[str, Rule] = {
    "answers": _each_value,
    "errors": _each_value,
    "lost_states": _each_value,
    "fallbacks": _without_causes_at_real_site,
}
_COUNT_RULES: dict[str, Rule] = {"counts": _require_sound_counts, "groups": _require_sound_groups}

RULES: dict[type, dict[str, Rule]] = {
    Hello: {
        "spec": _nested,
        "class_count": _unchanged,
        "moments": _blank_sparse_columns,
        "split_key": _unchanged,
        "simulated": _only_in_simulation,
    },
    Spec: {
        "kind": _unchanged,
        "shape": _unchanged,
        "vocabulary": _unchanged,
        "scaled": _unchanged,
        "columns": _unchanged,
        "bits": _unchanged,
        "encoded_from": _unchanged,
        "table": _never,  # a schema goes only from the server to the sites
    },
    SimulatedData: {
        "population": _unchanged,
        "notes": _unchanged,
        "partition": _unchanged,
        "categories": _unchanged,
        "first_periods": _unchanged,
    },
    Reply: _REPLY_RULES,
    EvaluationReply: {**_REPLY_RULES, "next_roll_call": _nested},
    Presence: {
        "task": _unchanged,
        "labels": _require_listed_labels,
        "samples": _require_large,
        "label_samples": _require_each_large,
        "period": _unchanged,
        "waiting": _unchanged,
        "shifted": _none_under_privacy,
        "last_tick": _unchanged,
        "revisions": _each,
        "gone": _unchanged,
        "min_count": _unchanged,
        "held_back": _none_under_privacy,
        "epsilon": _unchanged,
        "public_labels": _require_listed_labels,
        "rows_may_recur": _unchanged,  # it follows from the policy, and not from any row
        "passed_over": _unchanged,  # that a budget is used up is outside the promise
    },
    Revision: {
        "task": _unchanged,
        "number": _unchanged,
        "period": _unchanged,
        "labels": _require_listed_labels,
        "samples": _require_large,
    },
    Training: {"update": _unchanged, "loss": _unchanged},
    Counts: _COUNT_RULES,
    Evaluation: {
        **_COUNT_RULES,
        "steering": _nested,
        "own": _require_listed_labels,  # correct answers, on the samples that `counts` has passed
        "bins": _merge_small_bins,
        "gone": _unchanged,
    },
    Margins: {"margins": _merge_small_margin_bins, "training": _require_large_classes},
    NoisyScores: {"periods": _each},
    NoisyPeriod: {
        "task": _unchanged,
        "split": _unchanged,
        "period": _unchanged,
        "labels": _require_listed_labels,
        "groups": _require_listed_groups,
        "held": _require_listed_labels,
        "releases": _each_value,
    },
    NoisyValues: {"values": _unchanged, "deviation": _unchanged, "round": _unchanged},
    Failure: {
        "text": _blank_at_real_site,
        "kind": _unchanged,
        "cause": _unchanged,
        "traceback": _blank_at_real_site,
    },
    Refusal: {"failure": _nested, "site": _unchanged},
    Acknowledgement: {},
}
