"""A run that is resumed with `--code` becomes the user's own, so that they name its code once."""

import json
from contextlib import suppress
from pathlib import Path

from continual.runtime.storage import write_atomically
from faircfl.config.compose import validate
from faircfl.config.named_code import remote_cluster
from faircfl.core.errors import UserError
from server_app.store.migrations.folders import upgrade_format
from server_app.store.run_folder import locked
from server_app.store.stored_run import RUN_FILE, StoredRun
from server_app.trust.gate import admitted
from server_app.trust.signatures import claims_of, has_stored_key, sign
from server_app.trust.user_code import Code


def adopt(folder: Path, code: Code) -> None:
    """Sign a stored run, with the places of its plug-ins, if `code` names all that it imports.

    Otherwise, or if the folder cannot be written now, the run stays as it is.
    """
    if not code:
        return
    with suppress(UserError, OSError), locked(folder):
        stored = StoredRun.open(folder, with_status=False)
        config = validate(stored.config | {"output": str(folder)})
        config = admitted(config, stored.signature, code=code)
        if remote_cluster(config):  # which `code` does not vouch for
            return
        signature = sign(claims_of(config))
        if signature and has_stored_key():
            upgrade_format(folder)
            run = json.loads((folder / RUN_FILE).read_bytes()) | {"signature": signature}
            run["config"]["plugin_path"] = config.plugin_path
            write_atomically(folder / RUN_FILE, json.dumps(run, indent=1).encode())
