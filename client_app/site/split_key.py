"""A real site splits its tables by a secret key, so that the server cannot tell any row's split."""

import hashlib
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from client_app.causes import SiteError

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
            raise SiteError("node", f"the site's {FILE} is damaged. Restore it from a backup")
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
