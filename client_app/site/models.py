"""A site keeps each numbered model that arrives, so that it can predict without the server."""

import logging
from pathlib import Path

from client_app.protocol.replies import Failure
from client_app.protocol.requests import ModelRequest
from client_app.site.approval import approved_task
from client_app.site.kept_model import KeptModel, delete_own_parts
from client_app.site.log import Entry, append_entries
from client_app.site.run_record import SiteRun
from client_app.site.settings import Site
from client_app.site.split_key import SplitKey
from continual.data.names import printable
from continual.runtime.numbered_models import model_path
from continual.runtime.storage import UnreadableState, load_state, save_state
from continual.state import State

logger = logging.getLogger(__name__)


def keep_model(site: Site, request: ModelRequest) -> Path:
    """Store a model in the site's folder for its run, and return its file."""
    folder = site.folder / request.run
    _record_of(site, request).write(folder)
    path = model_path(folder, request.number)
    if not _holds(path, request.model):  # a resumed run sends its newest model again
        delete_own_parts(folder, request.number)
        save_state(path, request.model)
    try:
        _complete(KeptModel(folder, request.number))
    except Exception as error:  # it may depend on the site's rows, so the server must not hear
        cause = Failure.of(error, "data").text
        text = f"Model {request.number} is kept, but the site could not add its own part: {cause}"
        logger.warning("faircfl: failed: %s", printable(text))
        entry = Entry(
            event="failed", run=request.run, round=request.round, request="model", text=text
        )
        append_entries(site.folder, entry)
    return path


def _record_of(site: Site, request: ModelRequest) -> SiteRun:
    task = approved_task(request.task, site)
    data = task.data | {"path": str(site.data.absolute())}  # commands start in other folders
    key = SplitKey(site.folder).fingerprint if site.policy.split_key == "secret" else None
    return SiteRun(name=site.name, task=task.model_copy(update={"data": data}), split_key=key)


def _holds(path: Path, model: State) -> bool:
    try:
        return load_state(path).digest() == model.digest()
    except UnreadableState:
        return False


def _complete(kept: KeptModel) -> None:
    """Add the site's own parts to a model, without loading torch if the server calibrated it."""
    sent = kept.file.calibrations
    if "personal" in sent:
        kept.keep_own_state()
    elif not sent or _has_state(kept):
        from client_app.site.own_parts import add_own_parts

        add_own_parts(kept)


def _has_state(kept: KeptModel) -> bool:
    own = kept.own_state()
    return bool(own.arrays or own.values)
