"""This module makes a digest of each plug-in's code, by which two versions are told apart.

A module counts as a whole, with its helpers. Of a script or a notebook, only the classes,
functions and constants that the plug-in uses count, so that the lines which start runs may change.
"""

import dis
import hashlib
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType

from faircfl.config import plugins
from faircfl.config.objects import unstorable_fields
from faircfl.config.schema import PLUGIN_GROUPS, Config
from faircfl.config.search import add_to_sys_path, folders_of_modules
from faircfl.config.source_files import file_of, is_library, is_ours, module_sources, sources_of

_LENGTH = 12

# By part, such as `method` or `metrics.NAME`, the digest of its code. Built-in parts have none.
Digests = dict[str, str]


def code_digests(config: Config) -> Digests:
    """Return the digest of each of a run's plug-ins and metrics, as this process runs them."""
    add_to_sys_path(config.plugin_path)
    parts: dict[str, list[object]] = {}
    for group in PLUGIN_GROUPS:
        given, entry = config.objects.get(group), getattr(config, group)
        if given is not None:
            parts[group] = [type(given), *filter(callable, unstorable_fields(given).values())]
        elif not entry["_target_"].startswith("faircfl."):
            parts[group] = [type(plugins.load(config, group))]
    for path in config.metrics:
        metric = plugins.import_object(path, "metrics")
        parts[f"metrics.{metric.name}"] = [metric.function]
    texts = {part: _CodeOf(roots, config.plugin_path).texts for part, roots in parts.items()}
    return {part: _digest(each) for part, each in texts.items() if each}


def _digest(texts: Iterable[str]) -> str:
    return hashlib.sha256(json.dumps(sorted(texts)).encode()).hexdigest()[:_LENGTH]


class _CodeOf:
    """This collects the user's code that some classes and functions consist of.

    Attributes:
        texts: one for each module, and for each definition in a script.
    """

    def __init__(self, roots: Sequence[object], plugin_path: Sequence[str]) -> None:
        self.texts: set[str] = set()
        self._plugin_path = plugin_path
        self._seen: dict[int, object] = {}  # holding the objects keeps their ids apart
        # A plug-in counts even if it is installed. The libraries that it builds on do not.
        module = sys.modules.get(getattr(roots[0], "__module__", ""))
        if module and file_of(module) and not is_ours(module.__name__):
            self._add_module(module)
        for root in roots:
            self._add(root)

    def _add(self, thing: object) -> None:
        if id(thing) in self._seen:
            return
        self._seen[id(thing)] = thing
        if isinstance(thing, ModuleType):
            self._add_whole(thing.__name__)
        elif isinstance(thing, type):
            if not self._add_whole(thing.__module__):
                self._add_class(thing)
        elif isinstance(thing, FunctionType):
            if not self._add_whole(thing.__globals__.get("__name__", "")):
                self._add_function(thing)
            self._add(getattr(thing, "__wrapped__", None))  # from under a library's decorator
        else:
            for inner in _wrapped_by(thing):
                self._add(inner)

    def _add_whole(self, name: str) -> bool:
        """Add a module unless it is a library. Return False for a script, which is not added."""
        if is_library(name):
            return True
        if (module := sys.modules.get(name)) is None or file_of(module) is None:
            return False
        self._add_module(module)
        return True

    def _add_module(self, module: ModuleType) -> None:
        self._add_sources(module_sources(module, self._plugin_path))

    def _add_sources(self, sources: dict[str, str]) -> None:
        self.texts.update(f"{name}\n{source}" for name, source in sources.items())

    def _add_class(self, kind: type) -> None:
        self.texts.add(f"{kind.__qualname__}{[base.__qualname__ for base in kind.__bases__]}")
        for base in kind.__bases__:
            self._add(base)
        for name, value in vars(kind).items():
            is_bookkeeping = name.startswith("__") and not callable(value)  # such as a line number
            if not is_bookkeeping:
                self._add_value(f"{kind.__qualname__}.{name}", value)

    def _add_function(self, function: FunctionType) -> None:
        """Add a script's function by its bytecode. A notebook may have kept no source."""
        name, code = function.__qualname__, function.__code__
        self.texts.add(f"{name}{_constant(code)}")
        loaded: object = None
        for step in _instructions(code):
            if step.opname == "LOAD_GLOBAL":
                loaded = function.__globals__.get(step.argval)
                self._add_value(step.argval, loaded)
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(loaded, ModuleType):
                loaded = vars(loaded).get(
                    step.argval
                )  # as in `tools.limits`, which is a module too
                if isinstance(loaded, ModuleType):
                    self._add(loaded)
            elif step.opname == "IMPORT_NAME":
                folders = [*folders_of_modules([step.argval]), *self._plugin_path]
                self._add_sources(sources_of(step.argval, [Path(each) for each in folders]))
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        for place, default in enumerate(defaults):
            self._add_value(f"{name}.{place}", default)
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the variable has no value yet
                self._add_value(f"{name}.{variable}", cell.cell_contents)

    def _add_value(self, name: str, value: object) -> None:
        if (text := _constant(value)) is None:
            self._add(value)
        else:
            self.texts.add(f"{name}={text}")


def _constant(value: object) -> str | None:
    """Return a text for a value that cannot change, or None. A list may be the run's own diary."""
    if isinstance(value, CodeType):
        return f"{value.co_code.hex()}{value.co_names}{_constant(value.co_consts)}"
    if isinstance(value, tuple | frozenset):
        texts = [str(_constant(item)) for item in value]
        return str(texts if isinstance(value, tuple) else sorted(texts))
    is_plain = value is None or isinstance(value, int | float | complex | str | bytes)
    return repr(value) if is_plain else None


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of a function, and of those that are defined inside it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _wrapped_by(thing: object) -> list[object]:
    """Return the functions behind a property, a method or their like, or else an object's class."""
    if isinstance(thing, property):
        return [thing.fget, thing.fset]
    if isinstance(thing, cached_property | partial):
        return [thing.func]
    if isinstance(thing, staticmethod | classmethod | MethodType):
        return [thing.__func__]
    return [type(thing), getattr(thing, "__wrapped__", None) if callable(thing) else None]
