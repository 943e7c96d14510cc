"""A real site's fingerprints of the tasks that it has begun. They stay in its state folder."""

from collections.abc import Sequence

from continual.data.fingerprints import Fingerprints
from continual.data.names import listed
from continual.data.periods import period_of
from continual.state import State
from continual.storage import load_state, save_state
from faircfl.core.errors import UserError

from client_app.hosting import Hosting

FILE = "data.safetensors"


def check_and_record(hosting: Hosting, client: str, begun: int, now: int, accept: bool) -> list[str]:
    """Refuses any change to the first `begun` tasks, unless it may `accept` and name them.

    `now` is the task that the site is about to report.
    """
    path = hosting.state_folder / FILE
    stored = load_state(path).values if path.exists() else {"tasks": [], "accepted": []}
    prints, tasks = Fingerprints(hosting.streams.spec), hosting.originals(client)
    found = [[period_of(task), prints.of(task)] for task in tasks[: max(begun, now)]]
    before = stored["tasks"][:begun]
    if gone := [name for name, _ in before if len(found) < len(before) and name not in dict(found)]:
        raise UserError(f"{_named(gone)} is gone, but the run has used it. Put it back")
    changed = [old[0] for old, new in zip(before, found, strict=False) if old != new]
    if changed and not accept:
        raise UserError(
            f"{_named(changed)} has changed since the run used it, or a new file sorts before it. "
            "Put back what was there, and give new samples a file whose name sorts last. Or have "
            "the server resume with faults.accept_changed_data=true, which unlearns nothing"
        )
    record = {"tasks": found, "accepted": sorted({*stored["accepted"], *changed})}
    if record != stored:
        save_state(path, State(values=record))
    return record["accepted"]


def _named(tasks: Sequence[str]) -> str:
    return f"the data of its task {listed(tasks, 5)}"
