"""Settings for a message to suggest, written so that they can be pasted into a shell."""

import re
import shlex
from collections.abc import Iterable

from continual.data.names import printable

_PLAIN = re.compile(r"(?!(true|false|null|inf|nan)$)[a-z][a-z0-9_]*", re.IGNORECASE | re.ASCII)


def setting(key: str, value: str | Iterable[str]) -> str:
    """`key=name` or `key=[a,b]`, quoted for Hydra and then for the shell."""
    written = _name(value) if isinstance(value, str) else f"[{','.join(map(_name, value))}]"
    return printable(shlex.quote(f"{key}={written}"))


def _name(name: str) -> str:
    if _PLAIN.fullmatch(name):
        return name
    # OmegaConf would look up ${...}, and Hydra ends the text at a quote. For both, only the
    # backslashes just before the mark are escapes.
    name = re.sub(r"(\\*)\$\{", r"\1\1\\${", name)
    name = re.sub(r'(\\*)("|$)', lambda m: m[1] * 2 + ('\\"' if m[2] else ""), name)
    return f'"{name}"'
