"""A real site's fingerprints of the tasks that it has begun. They stay in its state folder."""

from collections.abc import Sequence

from client_app.hosting import Hosting
from continual.data.fingerprints import Fingerprints, changed_tasks, displaced_tasks
from continual.data.names import listed
from continual.state import State
from continual.storage import load_state, save_state
from faircfl.core.errors import UserError

FILE = "data.safetensors"


def check_and_record(
    hosting: Hosting, client: str, begun: int, now: int, accept: bool
) -> list[str]:
    """Refuses any change to the first `begun` tasks, unless it may `accept` and name them.

    `now` is the task that the site is about to report.
    """
    path = hosting.state_folder / FILE
    stored = load_state(path).values if path.exists() else {"tasks": [], "accepted": []}
    tasks = hosting.originals(client)[: max(begun, now)]
    found, used = Fingerprints(hosting.streams.spec).of_all(tasks), stored["tasks"][:begun]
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
