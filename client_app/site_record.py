"""A real site keeps a record of each period that it has begun, to notice what becomes of it."""

from client_app.hosted import HostedClients
from client_app.protocol.requests import Progress
from client_app.site.folder import HISTORY_FILE
from continual.data.history import History, TaskRecord
from continual.runtime.storage import load_state, save_state
from continual.state import State
from faircfl.core.errors import UserError


def stored_history(clients: HostedClients) -> list[TaskRecord]:
    """Return the site's record of the periods that it has told the server of."""
    path = clients.state_folder / HISTORY_FILE
    stored = load_state(path).values["tasks"] if path.exists() else []
    records = [TaskRecord(*values) for values in stored]
    return [each._replace(sketch=(*each.sketch,), versions=(*each.versions,)) for each in records]


def update_history(
    clients: HostedClients, client: str, progress: Progress, count: int, accept_duplicates: bool
) -> History:
    """Record the site's first `count` periods as they are now, and return that record.

    Raises:
        UserError: if the site and the server number the periods differently, or if a new or
            corrected period repeats another.
    """
    history, begun = clients.review(client, count), progress.task
    has_lost_record = begun > len(clients.histories[client])
    if has_lost_record and progress.period not in (None, history[begun - 1].name):
        raise UserError(
            f"the run's task {begun} was {progress.period}, but is {history[begun - 1].name} here. "
            f"The site has lost {HISTORY_FILE} in its folder. Restore that, or put back the "
            "periods that were deleted"
        )
    if begun and history[begun - 1].is_gone and not progress.is_learnt:
        history[begun - 1] = history[begun - 1].forgotten()
    if not accept_duplicates:
        clients.refuse_duplicates({client: history})
    if history != stored_history(clients):
        save_state(
            clients.state_folder / HISTORY_FILE, State(values={"tasks": [*map(list, history)]})
        )
    return history
