"""Every name that a release had and the product no longer uses. Nothing else holds an alias.

An import hook adds them as their module loads, so they cost nothing until then.
"""

import abc
import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import field, make_dataclass
from importlib import import_module
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, TypeVar

from faircfl.core.places import ROOT

_Key = TypeVar("_Key", bound=Hashable)

# A module that is gone, and the one that has its contents.
MOVED_MODULES = {
    "conf.compose": "faircfl.config.compose",
    "conf.errors": "faircfl.core.errors",
    "conf.fields": "faircfl.config.fields",
    "conf.overrides": "faircfl.config.overrides",
    "conf.plugins": "faircfl.config.plugins",
    "conf.schema": "faircfl.config.schema",
    "conf.validation": "faircfl.config.validation",
    "continual.methods.stakes": "continual.methods.class_weights",
    "faircfl.audit": "faircfl.commands.audit",
    "faircfl.federation.rehearsal": "faircfl.federation.local",
    "faircfl.report.command": "faircfl.commands.report",
    "faircfl.threshold_flags": "faircfl.commands.flags",
    "strategies.ledger": "strategies.federation_state",
    "strategies.post": "strategies.messaging",
    "strategies.selectors.literature": "strategies.selectors.superseded",
}
# For each module, its old names and where they are now.
MOVED_NAMES = {
    "client_app.messages": {"Order": "client_app.messages:ClientRequest"},
    "conf.compose": {
        "CONTROLS": "faircfl.compat:_control_choices()",
        "FOLDER": "faircfl.config.choices:FOLDER",
    },
    "continual.methods.fedavg": {"Steering": "continual.methods.gradient:Steering"},
    "continual.methods.fedcil": {"FedCil": "faircfl.compat:_published_fedcil()"},
    "continual.methods.fedcil.method": {
        "FedCil": "faircfl.compat:_published_fedcil()",
        "entering_task": "continual.methods.fedcil.averaged:entering_task",
    },
    "continual.methods.ridge.features": {
        name: f"continual.data.edges:{name}"
        for name in ("GRID", "TINT_GRID", "TINT_SHARE", "SMALLEST_RESAMPLED")
    },
    "continual.storage": {"Shelf": "continual.storage:StateStore"},
    "faircfl.engines": {"rehearse": "server_app.opening:check_simulation"},
    "faircfl.federation.rehearsal": {"Rehearsal": "faircfl.federation.local:LocalFederation"},
    "faircfl.report.exports": {
        "latex_table": "faircfl.report.latex:latex_table",
        "latex_text": "faircfl.report.latex:latex_text",
    },
    "faircfl.report.groups": {"PLUGINS": "faircfl.config.schema:PLUGIN_GROUPS"},
    "faircfl.report.metrics": {
        "PERCENT": "fairness.metrics:PERCENT",
        "UNDEFINED": "fairness.metrics:UNDEFINED",
    },
    "fairness.reader": {"DELIMITERS": "faircfl.core.delimited:DELIMITERS"},
    "fairness.tracker": {"Key": "faircfl.compat:_Key", "Records": "fairness.arrays:Records"},
    "server_app.opening": {"is_finished": "server_app.stored_run:is_finished"},
    "server_app.run_folder": {"CHECKPOINTS": "server_app.checkpoints:CHECKPOINTS"},
    "server_app.session": {"MODEL_FILE": "server_app.models:MODEL_FILE"},
    "server_app.stored_run": {"FORMAT": "server_app.records:FORMAT"},
    "strategies.ledger": {
        "Ledger": "strategies.federation_state:FederationState",
        "ROLLBACK_ROUNDS": "continual.memory:ROLLBACK_ROUNDS",
        "RoundMemory": "continual.memory:RoundMemory",
        "RoundRecord": "strategies.round:RoundRecord",
        "with_version": "continual.memory:with_version",
    },
    "strategies.post": {"Post": "strategies.messaging:Messenger"},
    "strategies.selectors.base": {"Ballot": "strategies.selectors.base:SelectionContext"},
    "strategies.strategy": {"Journal": "strategies.strategy:Recorder"},
}
# For each module, the old and new names of its functions' and classes' arguments.
RENAMED_ARGUMENTS = {
    "client_app.clocks": {"order": "asked"},
    "client_app.messages": {"brief": "instructions", "orders": "clients"},
    "continual.memory": {"shelf": "store"},
    "continual.methods.base": {"brief": "instructions"},
    "server_app.run_folder": {"ledger": "federation"},
    "strategies.roster": {"ledger": "federation", "post": "messenger"},
    "strategies.strategy": {"ledger": "federation", "shelf": "store", "journal": "recorder"},
    **{
        f"strategies.selectors.{module}": {"ballot": "context"}
        for module in ("base", "baselines", "debt", "superseded", "thesis", "ucb")
    },
}


def _renamed(name: str) -> property:
    return property(attrgetter(name), lambda owner, value: setattr(owner, name, value))


def _counts(self: Any, agreement: Any, tasks: Any) -> Any:
    return self.evaluate(agreement, tasks).counts


def _results(self: Any, summary: Any, kind: str) -> None:
    self.close()
    self.tell(f"{kind}-incremental")
    self.tell(f"average accuracy {summary.average_accuracy}")
    self.tell(f"worst client {summary.worst_client_accuracy}")


# For each module, the old attributes of its classes.
OLD_ATTRIBUTES: dict[str, dict[str, object]] = {
    "client_app.evaluator": {"Evaluator.counts": _counts},
    "client_app.messages": {
        "ClientRequest.brief": _renamed("instructions"),
        "Request.orders": _renamed("clients"),
    },
    "continual.methods.base": {"Job.brief": _renamed("instructions")},
    "server_app.display": {"Display.results": _results},
    "server_app.run_folder": {"RunFolder.ledger": _renamed("federation")},
    "strategies.strategy": {"FairStrategy.ledger": _renamed("federation")},
}
_CHANGED = {*MOVED_NAMES, *RENAMED_ARGUMENTS, *OLD_ATTRIBUTES}


@functools.cache
def _published_fedcil() -> type:
    """The released class, whose defaults were those that the thesis' preset now holds."""
    from omegaconf import OmegaConf

    from continual.methods.fedcil import FedCIL

    preset: Any = OmegaConf.load(ROOT / "conf" / "preset" / "fedcil" / "thesis.yaml")
    types = inspect.get_annotations(FedCIL)
    # Its subclasses were written for averaged generators, whatever choice they stand in for.
    fields = [
        (name, types[name], field(default=value, metadata={"pinned": name == "generators"}))
        for name, value in preset.items()
    ]

    originals = dict(vars(FedCIL))

    class StandsFor(abc.ABCMeta):
        """Runs now use FedCIL, so checks of this class and patches of its methods reach that."""

        def __instancecheck__(cls, instance: object) -> bool:
            return (FedCIL if cls in made else cls) in type(instance).__mro__

        def __setattr__(cls, name: str, value: object) -> None:
            type.__setattr__(FedCIL if cls in made and callable(value) else cls, name, value)

        def __delattr__(cls, name: str) -> None:
            if cls in made and name in originals:
                setattr(FedCIL, name, originals[name])
            else:
                type.__delattr__(FedCIL if cls in made else cls, name)

    made: list[type] = []
    released = make_dataclass(
        "FedCil", fields, bases=(StandsFor("Base", (FedCIL,), {}),), frozen=True
    )
    made.append(released)
    released.__module__ = FedCIL.__module__
    return released


def _control_choices() -> dict[str, dict[str, str]]:
    from faircfl.config.controls import CONTROLS

    return {name: control.choices for name, control in CONTROLS.items()}


def _follow_brief(method: Any) -> None:
    """A method may define either `brief` or `instructions`, and then has both."""
    for defined, other in (("brief", "instructions"), ("instructions", "brief")):
        if callable(vars(method).get(defined)) and other not in vars(method):
            setattr(method, other, vars(method)[defined])


def _add_aliases(module: ModuleType) -> None:
    name = module.__name__
    if name in MOVED_MODULES:
        contents = vars(import_module(MOVED_MODULES[name]))
        vars(module).update({key: value for key, value in contents.items() if key[0] != "_"})
    if name in MOVED_NAMES:
        vars(module)["__getattr__"] = functools.partial(_moved_name, name)
    if renamed := RENAMED_ARGUMENTS.get(name):
        _accept_old_arguments(module, name, renamed)
    for path, alias in OLD_ATTRIBUTES.get(name, {}).items():
        owner, old = path.split(".")
        setattr(getattr(module, owner), old, alias)
    if name == "continual.methods.base":
        _follow_brief(module.Method)
        module.Method.__init_subclass__ = classmethod(_method_subclassed)


def _method_subclassed(method: Any, **options: Any) -> None:
    from continual.methods.base import Method

    super(Method, method).__init_subclass__(**options)
    _follow_brief(method)


def _moved_name(module: str, name: str) -> Any:
    if (place := MOVED_NAMES[module].get(name)) is None:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    found = resolve_name(place.removesuffix("()"))
    return found() if place.endswith("()") else found


def _accept_old_arguments(owner: Any, module: str, renamed: dict[str, str]) -> None:
    for name, member in list(vars(owner).items()):
        if getattr(member, "__module__", None) != module:
            continue
        if inspect.isfunction(member):
            if not set(renamed.values()).isdisjoint(inspect.signature(member).parameters):
                setattr(owner, name, _translating(member, renamed))
        elif inspect.isclass(member) and inspect.ismodule(owner):
            _accept_old_arguments(member, module, renamed)
            # A pydantic model inherits its constructor.
            if not set(renamed.values()).isdisjoint(getattr(member, "model_fields", ())):
                member.__init__ = _translating(member.__init__, renamed)  # type: ignore[method-assign]


def _translating(function: Callable[..., Any], renamed: dict[str, str]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        for old in renamed.keys() & named.keys():
            named[renamed[old]] = named.pop(old)
        return function(*arguments, **named)

    return call


class _AliasingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ not in MOVED_MODULES:
            super().exec_module(module)
        _add_aliases(module)


class _Finder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == "conf":  # ours holds no code, so a user's package of that name comes first
            return PathFinder.find_spec(name, [p for p in sys.path if Path(p).resolve() != ROOT])
        if name not in _CHANGED and name not in MOVED_MODULES:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None and name in MOVED_MODULES:
            return ModuleSpec(name, _AliasingLoader(name, __file__))
        if spec and spec.origin and name not in MOVED_MODULES:
            spec.loader = _AliasingLoader(name, spec.origin)
        return spec


sys.meta_path.insert(0, _Finder())
