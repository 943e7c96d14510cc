"""This module writes the settings that messages suggest, ready to be pasted into a shell."""

import re
import shlex
from collections.abc import Iterable

from continual.data.names import printable

# Hydra reads such a word as text, without quotes.
_PLAIN_WORD = re.compile(r"(?!(true|false|null|inf|nan)$)[a-z][a-z0-9_]*", re.IGNORECASE | re.ASCII)


def shell_setting(key: str, value: str | Iterable[str]) -> str:
    """Return `key=name` or `key=[a,b]`, quoted for Hydra and then for the shell."""
    if isinstance(value, str):
        written = _quote_for_hydra(value)
    else:
        written = f"[{','.join(map(_quote_for_hydra, value))}]"
    return printable(shlex.quote(f"{key}={written}"))


def _quote_for_hydra(name: str) -> str:
    if _PLAIN_WORD.fullmatch(name):
        return name
    # OmegaConf would look up ${...}, and Hydra ends the text at a quote. For both, only the
    # backslashes just before the mark are escapes, so only those are doubled.
    name = re.sub(r"(\\*)\$\{", r"\1\1\\${", name)
    name = re.sub(r'(\\*)"', r'\1\1\\"', name)
    name = re.sub(r"(\\+)$", r"\1\1", name)  # before the closing quote
    return f'"{name}"'
