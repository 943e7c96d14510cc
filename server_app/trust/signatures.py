"""A signature shows that this user, on this machine, asked for the code that a folder names.

It is a keyed hash of the names, of their options and of where they are looked for. The key lies
outside every run folder. A folder's place is not signed, so it may be moved or renamed.
"""

import hmac
import json
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from client_app.ray_home import user_home
from faircfl.config.named_code import imports_of, remote_cluster
from faircfl.config.schema import PLUGIN_GROUPS, Config

STATE_VARIABLE = "FAIRCFL_STATE"
KEY_FILE = "signing.key"
_KEY_BYTES = 32
# It serves where no key can be kept, so that a program can still open the runs that it has made.
_KEY_OF_THIS_PROCESS = secrets.token_bytes(_KEY_BYTES)


def claims_of(config: Config) -> dict[str, object]:
    """Return what a run's signature covers. That is nothing if it has only built-in parts."""
    imports = imports_of(config)
    claims: dict[str, object] = {
        "imports": imports,
        # A plug-in may take one of its options for the name of more code.
        "entries": [getattr(config, each.key) for each in imports if each.key in PLUGIN_GROUPS],
        "plugin_path": config.plugin_path,
        "cluster": remote_cluster(config),
    }
    return claims if any(claims.values()) else {}


def sign(claims: object) -> str:
    """Return the signature of some JSON values, or "" if there are none. This may make the key."""
    if not claims:
        return ""
    return _signature(claims, _stored_key() or _new_key() or _KEY_OF_THIS_PROCESS)


def is_signed(claims: object, signature: str) -> bool:
    """Return whether `sign` gave this signature for these values. This writes nothing."""
    keys = [key for key in (_stored_key(), _KEY_OF_THIS_PROCESS) if key]
    stated = ascii(signature)  # `compare_digest` takes no other text
    return any(hmac.compare_digest(ascii(_signature(claims, key)), stated) for key in keys)


def has_stored_key() -> bool:
    """Return whether other processes of this user can check what this one signs."""
    return _stored_key() is not None


def _signature(claims: object, key: bytes) -> str:
    as_stored = json.loads(json.dumps(claims))  # in which every dictionary's keys are text
    return hmac.new(key, json.dumps(as_stored, sort_keys=True).encode(), "sha256").hexdigest()


def _key_file() -> Path:
    """Return the key's place, or raise `OSError` if this user has none."""
    try:
        if chosen := os.environ.get(STATE_VARIABLE):
            folder = Path(chosen).expanduser()
        else:
            folder = Path(os.environ.get("XDG_STATE_HOME") or user_home() / ".local/state")
            folder /= "faircfl"
    except RuntimeError as error:
        raise OSError("there is no home folder") from error
    if not folder.is_absolute():
        raise OSError("the current folder may be one that someone sent, with a key of theirs")
    return folder / KEY_FILE


def _stored_key() -> bytes | None:
    """Return the user's key, unless it is missing, damaged, or open to other accounts."""
    with suppress(OSError), _key_file().open("rb") as file:
        stat, key = os.fstat(file.fileno()), file.read()
        is_private = os.name != "posix" or (stat.st_uid == os.getuid() and not stat.st_mode & 0o077)
        if is_private and len(key) == _KEY_BYTES:
            return key
    return None


def _new_key() -> bytes | None:
    """Store a key, and return it or that of a process which came first. None if neither worked."""
    with suppress(OSError):
        file = _key_file()
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=file.parent) as draft:  # which only its owner can read
            draft.write(secrets.token_bytes(_KEY_BYTES))
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, file)  # unlike a rename, this never replaces a key
    return _stored_key()
