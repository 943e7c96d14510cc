"""Sorts runs into groups by their configs, names the groups, and gives each a baseline.

A *group* is the runs that differ only by seed. A *setting* is the groups that share their data and
scenario. Nothing is ever compared across settings.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from faircfl.config.controls import CONTROLS
from faircfl.config.schema import OPERATIONAL, PLUGIN_GROUPS
from faircfl.core.errors import UserError

# These say where and how fast a run went, not what it tried.
IGNORED = frozenset((*OPERATIONAL, "seed", "experiment", "metrics"))
TRIVIAL_METHODS = ("frozen", "majority")
_CONTROL_METHODS = (*TRIVIAL_METHODS, "joint")
_CONTROL_SELECTORS = ("round_robin", "everyone")
_BASELINE_METHODS = ("fedavg", "fedcil")
# The only parts of a setting in which a control may depart from its baseline.
_CONTROLS_MAY_CHANGE = frozenset(("scenario.clients_per_round",))

Keys = dict[str, str]


@dataclass(eq=False)
class Group:
    """Runs that differ only by seed. `keys` is their config, flattened to text."""

    keys: Keys
    overridden: frozenset[str] = frozenset()
    name: str = ""
    setting: str = ""
    control: str | None = None
    baseline: "Group | None" = None

    def get(self, key: str) -> str:
        """The value of a dotted key; "none" if it is unset."""
        return self.keys.get(key, "none")

    @property
    def trains_alone(self) -> bool:
        return self.get("train_alone") == "true"


def flatten(config: Mapping[str, Any]) -> Keys:
    """The dotted keys that define a run's group, with their values as text."""
    return dict(_leaves({key: value for key, value in config.items() if key not in IGNORED}, ""))


def arrange(groups: Iterable[Group]) -> list[Group]:
    """Fill in each group's setting, name, control and baseline; return them in reading order."""
    ordered = list(groups)
    _mark_controls(ordered)
    ordered.sort(key=_plainness)
    contenders = [group for group in ordered if not group.control]
    settings: dict[tuple[tuple[str, str], ...], list[Group]] = {}
    for group in ordered:
        if group.control:
            group.baseline = _control_baseline(group, contenders)
        settings.setdefault(_setting_keys(group.baseline or group), []).append(group)
    leaders = [members[0] for members in settings.values()]
    titles = _distinct([_setting_name(leader, leaders) for leader in leaders])
    for title, members in zip(titles, settings.values(), strict=True):
        rivals = [group for group in members if not group.control]
        names = _distinct([_group_name(group, members) for group in members])
        for group, name in zip(members, names, strict=True):
            group.name, group.setting = name, title
        for position, group in enumerate(rivals):
            group.baseline = _contender_baseline(group, rivals[:position])
    return sorted(ordered, key=lambda group: group.setting)


def choose_baseline(groups: Sequence[Group], name: str) -> None:
    """Compare every group with the one of this name, in each setting that has it.

    A part of a name will do, such as `debt` for `ridge, debt`, if it fits only one group there.
    """
    found = False
    for setting in dict.fromkeys(group.setting for group in groups):
        members = [group for group in groups if group.setting == setting]
        exact = [group for group in members if group.name == name]
        fitting = exact or [group for group in members if name in group.name.split(", ")]
        if len(fitting) > 1:
            names = " and ".join(repr(group.name) for group in fitting)
            raise UserError(f"the baseline {name!r} fits {names}; give its whole name")
        for group in members if fitting else ():
            group.baseline, found = None if group is fitting[0] else fitting[0], True
    if groups and not found:
        names = ", ".join(dict.fromkeys(repr(group.name) for group in groups))
        raise UserError(f"there is no baseline named {name!r}. The choices: {names}")


def alone_partner(group: Group, groups: Iterable[Group]) -> Group | None:
    """The group in which each client trains by itself with this one's method and options."""
    # Who is picked, and by what, means nothing to clients that train alone.
    free = {"control", "train_alone", "steer_on", "strategy", "fairness", *_CONTROLS_MAY_CHANGE}
    free.add("method.personalise")  # a lone client's model is personal already
    for other in groups:
        if other.trains_alone and not group.trains_alone and other.setting == group.setting:
            keys = differences(group, other)
            if all(key in free or _section(key) in free for key in keys):
                return other
    return None


def short_names(groups: Sequence[Group]) -> list[str]:
    """Names for a legend. Where over two options vary, only those that differ from the first's."""
    options = {part for part in groups[0].name.split(", ") if "=" in part}
    usual = options if len(options) > 2 else set()
    parts = ([part for part in group.name.split(", ") if part not in usual] for group in groups)
    names = [", ".join(part.removeprefix("method.") for part in own) for own in parts]
    return names if all(names) and len(set(names)) == len(names) else [g.name for g in groups]


def differences(group: Group, other: Group) -> list[str]:
    """The keys in which two groups differ, without those that follow from a differing name."""
    keys = sorted(key for key in group.keys | other.keys if group.get(key) != other.get(key))
    renamed = {plugin for plugin in PLUGIN_GROUPS if f"{plugin}.name" in keys}
    if "method" in renamed:
        # A method brings the model that it needs.
        keys = [key for key in keys if _section(key) != "model"]
    return [key for key in keys if _section(key) not in renamed or key == f"{_section(key)}.name"]


def _leaves(config: Mapping[str, Any], prefix: str) -> Iterable[tuple[str, str]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.")
        elif isinstance(value, float) and value.is_integer():
            yield prefix + key, str(int(value))
        elif value is not None:
            yield prefix + key, value if isinstance(value, str) else json.dumps(value)


def _section(key: str) -> str:
    return key.partition(".")[0]


def _is_setting(key: str) -> bool:
    return _section(key) in ("data", "scenario", "evaluate_on")


def _setting_keys(group: Group) -> tuple[tuple[str, str], ...]:
    return tuple(sorted(item for item in group.keys.items() if _is_setting(item[0])))


def _rank(value: str, order: Sequence[str]) -> tuple[int, str]:
    return (order.index(value) if value in order else len(order), value)


def _plainness(group: Group) -> tuple[object, ...]:
    """Sorts the groups that make natural baselines first, and the controls last."""
    return (
        _rank(group.control, list(CONTROLS)) if group.control else (-1, ""),
        _rank(group.get("method.name"), _BASELINE_METHODS),
        _rank(group.get("strategy.name"), ("random",)),
        len(group.overridden & group.keys.keys()),
        sorted(group.keys.items()),
    )


def _mark_controls(groups: list[Group]) -> None:
    for group in groups:
        method = group.get("method.name")
        implied = "alone" if group.trains_alone else method if method in _CONTROL_METHODS else None
        group.control = group.keys.get("control", implied)
    rest = [group for group in groups if not group.control]
    selecting = [group for group in rest if group.get("strategy.name") not in _CONTROL_SELECTORS]
    for group in rest:
        # Where methods are compared with everyone training, that is the design, not a control.
        if group not in selecting and _control_baseline(group, selecting):
            group.control = group.get("strategy.name")


def _control_baseline(control: Group, contenders: list[Group]) -> Group | None:
    alike = [
        group
        for group in contenders
        if set(filter(_is_setting, differences(control, group))) <= _CONTROLS_MAY_CHANGE
    ]
    return min(
        alike,
        key=lambda group: (
            group.get("method.name") != control.get("method.name"),
            group.get("strategy.name") != "random",
            len(differences(control, group)),
        ),
        default=None,
    )


def _contender_baseline(group: Group, plainer: list[Group]) -> Group | None:
    """`random` with all else equal; or else the plainest of the groups that differ least."""
    for other in plainer:
        is_random = other.get("strategy.name") == "random"
        if is_random and differences(group, other) == ["strategy.name"]:
            return other
    return min(plainer, key=lambda other: len(differences(group, other)), default=None)


def _options(group: Group, peers: Iterable[Group], wanted: Callable[[str], bool]) -> list[str]:
    """`key=value` for each option that tells `group` from a peer."""
    keys = {key for peer in peers for key in differences(group, peer) if wanted(key)}
    return [f"{key}={group.get(key)}" for key in sorted(keys)]


def _setting_name(leader: Group, leaders: list[Group]) -> str:
    heads = ("data.name", "scenario.kind")
    peers = [other for other in leaders if all(other.get(key) == leader.get(key) for key in heads)]
    kind = f"{leader.get('scenario.kind')}-incremental"
    return ", ".join([leader.get("data.name"), kind, *_options(leader, peers, _is_setting)])


def _group_name(group: Group, members: list[Group]) -> str:
    peers = [other for other in members if other.control == group.control]
    heads = ("method.name", "strategy.name")
    varied = [key for key in heads if any(peer.get(key) != group.get(key) for peer in peers)]
    parts = [group.get(key) for key in varied]
    if group.control:
        parts = [group.control, *parts]
    elif not varied:
        parts = [group.get(key) for key in heads]
    same_method = [peer for peer in peers if peer.get("method.name") == group.get("method.name")]
    options = _options(group, same_method, lambda key: key not in (*heads, "control"))
    return ", ".join(parts + options)


def _distinct(names: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    result = []
    for name in names:
        seen[name] += 1
        result.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return result
