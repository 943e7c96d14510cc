"""This module sorts runs into variants by their configs, names them, and gives each a baseline.

A *variant* is the runs that differ only by seed; in the CSV files, its column is `group`. A
*setting* is the variants that share their data and scenario. Nothing is compared across settings.
A variant is either a *control*, which shows where a result stands, or a *contender*.
"""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Any

from faircfl.config.controls import CONTROLS
from faircfl.config.schema import OPERATIONAL_KEYS, PLUGIN_GROUPS
from faircfl.core.errors import UserError

# These say where and how fast a run went, not what it tried.
_IGNORED = frozenset((*OPERATIONAL_KEYS, "seed", "experiment", "metrics"))
_TRIVIAL_METHODS = ("frozen", "majority")
_CONTROL_METHODS = (*_TRIVIAL_METHODS, "joint")
_CONTROL_SELECTORS = ("round_robin", "everyone")
_BASELINE_METHODS = ("fedavg", "fedcil")
# Only in this part of a setting may a control depart from its baseline.
_CONTROLS_MAY_CHANGE = frozenset(("scenario.clients_per_round",))
# These keys and sections mean nothing to clients that train alone: nobody is picked, and each
# model is personal already.
_IRRELEVANT_ALONE = frozenset(
    ("control", "train_alone", "steer_on", "strategy", "fairness", "method.personalise", "privacy")
).union(_CONTROLS_MAY_CHANGE)
_EPSILON = "privacy.epsilon"
# These name a kind of file, so a setting goes by the name of its file instead.
_READERS = ("table", "npz", "images", "sites")

Keys = dict[str, str]


@dataclass(eq=False)
class Variant:
    """A variant is the runs that differ only by seed. `arrange` fills in its last four attributes.

    Attributes:
        keys: the runs' config, as `flatten` gives it.
        overridden: the keys that the user set. Fewer of them make a more natural baseline.
        name: what sets it apart from the other variants of its setting.
        setting: the name of its setting.
        control: the kind of control that it is; None for a contender.
        baseline: the variant that it is compared with, if any.
    """

    keys: Keys
    overridden: frozenset[str] = frozenset()
    name: str = ""
    setting: str = ""
    control: str | None = None
    baseline: "Variant | None" = None

    def get(self, key: str) -> str:
        """Return the value of a dotted key, or "none" if it is unset."""
        return self.keys.get(key, "none")

    @property
    def method(self) -> str:
        return self.get("method.name")

    @property
    def selector(self) -> str:
        return self.get("strategy.name")

    @property
    def trains_alone(self) -> bool:
        return self.get("train_alone") == "true"

    @property
    def has_periods(self) -> bool:
        """This is true if its tasks are periods of the user's own data."""
        return "data.task" in self.keys or self.get("data.name") == "sites"

    @property
    def epsilon(self) -> float:
        """This is the ε that its runs asked for, which is infinite if they add no noise."""
        return float(self.keys.get(_EPSILON, math.inf))

    @property
    def is_trivial(self) -> bool:
        """This is true of a method that is not meant to learn."""
        return self.method in _TRIVIAL_METHODS


def flatten(config: Mapping[str, Any]) -> Keys:
    """Return the dotted keys that define a run's variant, with their values as text."""
    keys = dict(_leaves({key: value for key, value in config.items() if key not in _IGNORED}, ""))
    keys.pop("privacy.exact", None)  # it says no more than a missing ε does
    return keys


def arrange(variants: Iterable[Variant]) -> list[Variant]:
    """Fill in each variant's setting, name, control and baseline; return them in reading order."""
    ordered = list(variants)
    _mark_controls(ordered)
    ordered.sort(key=_reading_order)
    contenders = [variant for variant in ordered if not variant.control]
    settings: dict[frozenset[tuple[str, str]], list[Variant]] = {}
    for variant in ordered:
        if variant.control:
            variant.baseline = _control_baseline(variant, contenders)
        # A control joins its baseline's setting, from which its own keys may depart.
        settings.setdefault(_setting_keys(variant.baseline or variant), []).append(variant)

    leaders = [members[0] for members in settings.values()]
    titles = _number_repeats([_setting_name(leader, leaders) for leader in leaders])
    for title, members in zip(titles, settings.values(), strict=True):
        names = _number_repeats([_variant_name(variant, members) for variant in members])
        for variant, name in zip(members, names, strict=True):
            variant.name, variant.setting = name, title
        rivals = [variant for variant in members if not variant.control]
        for position, variant in enumerate(rivals):
            variant.baseline = _contender_baseline(variant, rivals[:position])
    return sorted(ordered, key=lambda variant: variant.setting)


def choose_baseline(variants: Sequence[Variant], name: str) -> None:
    """Make the variant of this name the baseline of all others, in each setting that has it.

    A part of a name will do, such as `debt` for `ridge, debt`, if it fits only one variant there.

    Raises:
        UserError: if the name fits no variant at all, or several in one setting.
    """
    found = False
    for setting in dict.fromkeys(variant.setting for variant in variants):
        members = [variant for variant in variants if variant.setting == setting]
        baseline = find_by_name(members, name)
        if baseline is None:
            continue
        found = True
        for variant in members:
            variant.baseline = None if variant is baseline else baseline
    if variants and not found:
        names = ", ".join(dict.fromkeys(repr(variant.name) for variant in variants))
        raise UserError(f"there is no baseline named {name!r}. The choices: {names}")


def alone_partner(variant: Variant, variants: Iterable[Variant]) -> Variant | None:
    """Return the variant in which each client trains alone with this one's method and options."""
    if variant.trains_alone:
        return None
    for other in variants:
        if other.trains_alone and other.setting == variant.setting:
            keys = _differences(variant, other)
            if all(key in _IRRELEVANT_ALONE or _section(key) in _IRRELEVANT_ALONE for key in keys):
                return other
    return None


def exact_partner(variant: Variant, variants: Iterable[Variant]) -> Variant | None:
    """Return the variant that differs from a private one only in adding no noise."""
    if variant.trains_alone:
        return None
    exact = (other for other in variants if _EPSILON not in other.keys)
    return next((other for other in exact if _differences(variant, other) == [_EPSILON]), None)


def short_names(variants: Sequence[Variant]) -> list[str]:
    """Return names for a legend, or the full names if shorter ones would be empty or ambiguous.

    Where the first variant's name has over two options, every name omits those that it shares.
    """
    options = {part for part in variants[0].name.split(", ") if "=" in part}
    omitted = options if len(options) > 2 else set()
    names = []
    for variant in variants:
        parts = [part for part in variant.name.split(", ") if part not in omitted]
        names.append(
            ", ".join(part.removeprefix("method.").removeprefix("privacy.") for part in parts)
        )
    if all(names) and len(set(names)) == len(names):
        return names
    return [variant.name for variant in variants]


def _leaves(config: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    """Yield each dotted key that is set, with its value as text. 1.0 and 1 give the same text."""
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.")
        elif isinstance(value, float) and value.is_integer():
            yield prefix + key, str(int(value))
        elif isinstance(value, str):
            yield prefix + key, value
        elif value is not None:
            yield prefix + key, json.dumps(value)


def _section(key: str) -> str:
    return key.partition(".")[0]


def _is_setting_key(key: str) -> bool:
    return _section(key) in ("data", "scenario", "evaluate_on")


def _setting_keys(variant: Variant) -> frozenset[tuple[str, str]]:
    return frozenset((key, value) for key, value in variant.keys.items() if _is_setting_key(key))


def _differences(variant: Variant, other: Variant) -> list[str]:
    """Return the keys in which two variants differ, without the options of a swapped plug-in."""
    keys = sorted(key for key in variant.keys | other.keys if variant.get(key) != other.get(key))
    swapped = {plugin for plugin in PLUGIN_GROUPS if f"{plugin}.name" in keys}
    if "method" in swapped:
        # A method brings the model that it needs.
        keys = [key for key in keys if _section(key) != "model"]
    return [key for key in keys if _section(key) not in swapped or key == f"{_section(key)}.name"]


def _reading_order(variant: Variant) -> tuple[object, ...]:
    """Return a key that sorts the natural baselines first, and the controls last."""
    return (
        _rank(variant.control, list(CONTROLS)) if variant.control else (-1, ""),
        _rank(variant.method, _BASELINE_METHODS),
        _rank(variant.selector, ("random",)),
        -variant.epsilon,
        len(variant.overridden & variant.keys.keys()),
        sorted(variant.keys.items()),
    )


def _rank(value: str, order: Sequence[str]) -> tuple[int, str]:
    """Return a key that sorts the values in `order` first, and the rest alphabetically."""
    return (order.index(value) if value in order else len(order), value)


def _mark_controls(variants: list[Variant]) -> None:
    """Set `control` for the variants that were run as controls, and for those that act as one."""
    for variant in variants:
        if "control" in variant.keys:
            variant.control = variant.keys["control"]
        elif variant.trains_alone:
            variant.control = "alone"
        elif variant.method in _CONTROL_METHODS:
            variant.control = variant.method
    rest = [variant for variant in variants if not variant.control]
    selecting = [variant for variant in rest if variant.selector not in _CONTROL_SELECTORS]
    for variant in rest:
        # Where methods are compared with everyone training, that is the design, not a control.
        if variant not in selecting and _control_baseline(variant, selecting):
            variant.control = variant.selector


def _control_baseline(control: Variant, contenders: list[Variant]) -> Variant | None:
    """Return the nearest contender in the control's setting, preferring its method and `random`."""

    def shares_setting(variant: Variant) -> bool:
        changed = {key for key in _differences(control, variant) if _is_setting_key(key)}
        return changed <= _CONTROLS_MAY_CHANGE

    def distance(variant: Variant) -> tuple[bool, bool, int]:
        return (
            variant.method != control.method,
            variant.selector != "random",
            len(_differences(control, variant)),
        )

    return min(filter(shares_setting, contenders), key=distance, default=None)


def _contender_baseline(variant: Variant, earlier: list[Variant]) -> Variant | None:
    """Return `random` with all else equal, or else the first of `earlier` that differs least."""
    for other in earlier:
        if other.selector == "random" and _differences(variant, other) == ["strategy.name"]:
            return other
    return min(earlier, key=lambda other: len(_differences(variant, other)), default=None)


def find_by_name(variants: list[Variant], name: str) -> Variant | None:
    """Return the one of a setting's variants that has this name, or this part in its name."""
    exact = [variant for variant in variants if variant.name == name]
    fitting = exact or [variant for variant in variants if name in variant.name.split(", ")]
    if len(fitting) > 1:
        names = " and ".join(repr(variant.name) for variant in fitting)
        raise UserError(f"the name {name!r} fits {names}; give its whole name")
    return fitting[0] if fitting else None


def _setting_name(leader: Variant, leaders: list[Variant]) -> str:
    """Name a setting by its data, its kind, and what tells it from others that share those.

    A setting's leader is its first variant.
    """
    head = _data_and_kind(leader)
    peers = [other for other in leaders if _data_and_kind(other) == head]
    return ", ".join([head, *_distinguishing_options(leader, peers, _is_setting_key)])


def _data_and_kind(variant: Variant) -> str:
    """Return a phrase such as `digits, class-incremental` or `visits.csv, by year`."""
    data, kind = variant.get("data.name"), f"{variant.get('scenario.kind')}-incremental"
    # The data's own periods are its tasks, which need not bring new classes.
    if variant.has_periods and variant.get("scenario.kind") != "task":
        kind = f"by {variant.keys.get('data.task', 'period')}"
    if data in _READERS:
        # This class knows both kinds of slash.
        data = PureWindowsPath(variant.keys.get("data.path", "")).name or data
    return f"{data}, {kind}"


def _variant_name(variant: Variant, members: list[Variant]) -> str:
    """Name a variant by its control, method, selector and options, as far as these vary."""
    peers = [other for other in members if other.control == variant.control]
    heads = ("method.name", "strategy.name")
    varied = [key for key in heads if any(peer.get(key) != variant.get(key) for peer in peers)]
    parts = [variant.get(key) for key in varied]
    if variant.control:
        parts = [variant.control, *parts]
    elif not varied:
        parts = [variant.method, variant.selector]
    same_method = [peer for peer in peers if peer.method == variant.method]
    named = (*heads, "control")
    options = _distinguishing_options(variant, same_method, lambda key: key not in named)
    return ", ".join(parts + options)


def _distinguishing_options(
    variant: Variant, peers: Iterable[Variant], is_wanted: Callable[[str], bool]
) -> list[str]:
    """Return `key=value` for each wanted key that tells `variant` from one of its peers."""
    keys: set[str] = set()
    for peer in peers:
        keys.update(filter(is_wanted, _differences(variant, peer)))
    options = [f"{key}={variant.get(key)}" for key in sorted(keys)]
    return ["no privacy" if each == f"{_EPSILON}=none" else each for each in options]


def _number_repeats(names: list[str]) -> list[str]:
    """Make the names distinct: the second `x` becomes `x (2)`."""
    seen: Counter[str] = Counter()
    result = []
    for name in names:
        seen[name] += 1
        result.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return result
