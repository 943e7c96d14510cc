"""Hydra overrides as people type them."""

import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from faircfl.core.errors import UserError

PATHS = ("output", "data.path", "data_root", "scenario.trace", "config_file")
_NUMERAL = re.compile(r"[0-9_.eE+-]+|true|false|inf|nan", re.IGNORECASE)
_WINDOWS_PATH = re.compile(r"[A-Za-z]:\\|\\\\[^\\]")
# A backslash is part of a path, unless it shields a quote or a space within one override.
_PLAIN_BACKSLASH = re.compile(r"""\\(?!["']|\s+(?![\w.+~/@]+=)\S)""")
_NAME = re.compile(r"""\s*(?:'([^']*)'|"([^"]*)"|([^,]*?))\s*(?:,|$)""")


def config_dir_overrides(folder: str | Path | None, name: str | None = None) -> list[str]:
    """What `--config-dir` and `--config-name` stand for. config.yaml needs no naming."""
    if folder is None and name is None:
        return []
    path = Path(folder or ".").expanduser().resolve()
    if not path.is_dir():
        raise UserError(f"the config folder {path} does not exist")
    location = quoted("", f"file://{path}").removeprefix("=")
    file = path / f"{(name or 'config').removesuffix('.yaml')}.yaml"
    primary = [quoted("config_file", file)] if name or file.is_file() else []
    return [f"hydra.searchpath=[{location}]", *primary]


def split(text: str) -> list[str]:
    """The overrides in one string, as `flwr run` passes them."""
    try:
        return [word.replace("\0", "\\") for word in shlex.split(_PLAIN_BACKSLASH.sub("\0", text))]
    except ValueError as error:
        raise UserError(f"cannot read the overrides {text!r}: {error}") from None


def quoted(key: str, value: object) -> str:
    return f"{key}={QuotedString(str(value), Quote.single).with_quotes()}"


def for_shell(key: str, value: object) -> str:
    """An override to be pasted into a command, even that of a sweep."""
    is_plain = re.fullmatch(r"[\w./-]+", str(value), re.ASCII)
    return shlex.quote(f"{key}={value}" if is_plain else quoted(key, value))


def single_value(override: Override) -> Any:
    if override.is_sweep_override():
        raise UserError(f"{override.input_line} has several values; use `faircfl run -m`")
    return override.value()


def as_text(override: Override) -> str | None:
    """The value as it was typed, where Hydra would see a number, a list or a sweep."""
    value, typed = override.value(), str(override.input_line).partition("=")[2].strip()
    if value is None or (isinstance(value, str) and not _WINDOWS_PATH.match(typed)):
        return value
    return typed


def as_names(override: Override) -> object:
    """A list of names as they were typed. Its brackets may be left out."""
    value = override.value()
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        return value
    if (text := as_text(override)) is None or text.startswith("${"):
        return text
    inner = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    return [name for found in _NAME.findall(inner) if (name := "".join(found))]


def parse(overrides: Iterable[str]) -> list[Override]:
    """A value that Hydra's grammar rejects, such as a path with brackets, is taken as text."""
    parser, parsed = OverridesParser.create(), []
    for text in overrides:
        key, equals, value = text.partition("=")
        if key in PATHS and _NUMERAL.fullmatch(value):
            text = quoted(key, value)  # Hydra would read 2024_01 as 202401
        for spelling in (text, quoted(key, value) if equals else text):
            try:
                parsed += parser.parse_overrides([spelling])
                break
            except HydraException:
                continue
        else:
            raise UserError(f"cannot read the override {text!r}; write it as KEY=VALUE")
    return parsed
