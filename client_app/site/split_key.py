"""A real site splits its tables by a secret key, so that the server cannot tell any row's split."""

import hashlib
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from client_app.policy import NodeConfig
from faircfl.core.errors import UserError

OPTION = "split-key"
FILE = "split.key"
KEY_BYTES = 32


class SplitKey:
    """The key lies in the site's state folder and serves every run, so a test row stays one."""

    def __init__(self, state_dir: Path) -> None:
        self._file = state_dir / FILE

    def read(self) -> bytes:
        """Return the key, which is made the first time."""
        if not self._file.exists():
            self._create()
        key = self._file.read_bytes()
        if len(key) != KEY_BYTES:
            raise UserError(f"the site's {FILE} is damaged. Restore it from a backup")
        return key

    @property
    def fingerprint(self) -> str | None:
        """This tells the server that the key is still the same. It is None while there is none."""
        return hashlib.sha256(self.read()).hexdigest()[:16] if self._file.exists() else None

    def _create(self) -> None:
        """Write the file whole, for its owner alone, unless another process is first."""
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self._file.parent, prefix=".") as draft:
            draft.write(secrets.token_bytes(KEY_BYTES))
            draft.flush()
            os.fsync(draft.fileno())
            with suppress(FileExistsError):
                os.link(draft.name, self._file)


def split_key_of(node_config: NodeConfig, state_dir: Path) -> SplitKey | None:
    """Return a site's key, or None if it has chosen the splits that a simulation would make."""
    choice = node_config.get(OPTION, "secret")
    if choice not in ("secret", "seed"):
        raise UserError(f"{OPTION} in the --node-config must be secret or seed, not {choice}")
    return SplitKey(state_dir) if choice == "secret" else None
