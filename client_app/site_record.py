"""A real site keeps a record of each period that it has begun, to notice what becomes of it."""

from client_app.hosted import HostedClients
from continual.data.history import History, TaskRecord
from continual.runtime.storage import load_state, save_state
from continual.state import State

FILE = "data.safetensors"


def stored_history(clients: HostedClients) -> list[TaskRecord]:
    """Return the site's record of the periods that it has told the server of."""
    path = clients.state_folder / FILE
    stored = load_state(path).values["tasks"] if path.exists() else []
    records = [TaskRecord(*values) for values in stored]
    return [record._replace(versions=tuple(record.versions)) for record in records]


def update_history(clients: HostedClients, client: str, count: int) -> History:
    """Record the site's first `count` periods as they are now, and return that record.

    Raises:
        UserError: if a new or corrected period repeats another.
    """
    history = clients.review(client, count)
    if history != stored_history(clients):
        save_state(clients.state_folder / FILE, State(values={"tasks": [*map(list, history)]}))
    return history
