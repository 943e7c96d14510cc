"""Hydra overrides as people type them."""

import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from faircfl.core.errors import UserError

_PATHS = ("output", "data.path", "data_root", "scenario.trace")
_NUMERAL = re.compile(r"[0-9_.eE+-]+|true|false|inf|nan", re.IGNORECASE)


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
        return shlex.split(text)
    except ValueError as error:
        raise UserError(f"cannot read the overrides {text!r}: {error}") from None


def quoted(key: str, value: object) -> str:
    return f"{key}={QuotedString(str(value), Quote.single).with_quotes()}"


def parse(overrides: Iterable[str]) -> list[Override]:
    """A value that Hydra's grammar rejects, such as a path with brackets, is taken as text."""
    parser, parsed = OverridesParser.create(), []
    for text in overrides:
        key, equals, value = text.partition("=")
        if key in _PATHS and _NUMERAL.fullmatch(value):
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
