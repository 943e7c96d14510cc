"""A real site keeps a fingerprint of each task that it has begun, to notice changed data."""

from collections.abc import Sequence

from client_app.hosted import HostedClients
from continual.data.fingerprints import Fingerprints, changed_tasks, displaced_tasks
from continual.data.names import listed
from continual.runtime.storage import load_state, save_state
from continual.state import State
from faircfl.core.errors import UserError

FILE = "data.safetensors"


def check_and_record(
    clients: HostedClients, client: str, begun: int, now: int, accept: bool
) -> list[str]:
    """Compare the site's data with its fingerprints, and record those of a new task.

    Args:
        clients: the site's hosted clients, which are only `client`.
        client: the site's name.
        begun: the number of tasks that the run has used.
        now: the number of the task that the site is about to report.
        accept: whether a used task may have changed.

    Returns:
        The names of the tasks whose change was accepted, now or earlier.

    Raises:
        UserError: if a used task is gone or out of order, or has changed without `accept`.
    """
    path = clients.state_folder / FILE
    stored = load_state(path).values if path.exists() else {"tasks": [], "accepted": []}
    tasks = clients.unguarded_tasks(client)[: max(begun, now)]
    found, used = Fingerprints(clients.streams.spec).of_tasks(tasks), stored["tasks"][:begun]
    if displaced := displaced_tasks(used, found):
        raise UserError(
            f"the run has used {_named(displaced)}, which is gone, or which a new file now sorts "
            "before. Put it back, and give a new file a name that sorts last"
        )
    if (changed := changed_tasks(used, found)) and not accept:
        raise UserError(
            f"{_named(changed)} has changed since the run used it. Put back what was there, and "
            "give new samples a file whose name sorts last. Or have the server resume with "
            "faults.accept_changed_data=true, which unlearns nothing"
        )
    accepted = sorted({*stored["accepted"], *changed})
    record = {"tasks": [*map(list, found)], "accepted": accepted}
    if record != stored:
        save_state(path, State(values=record))
    return accepted


def _named(tasks: Sequence[str]) -> str:
    return f"the data of its task {listed(tasks, 5)}"
