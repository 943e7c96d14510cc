"""This module finds out why a run never trained on some of its clients' tasks."""

from collections import defaultdict
from collections.abc import Iterable

import pandas as pd

from continual.data.names import listed
from server_app.store.stored_run import StoredRun

NOT_PICKED = "the client was not picked (raise scenario.rounds_per_task or clients_per_round)"
FAILED = "the client was picked, but its update was not used"
AWAY = "the client was away"
NOT_REACHED = "the run ended first (raise scenario.tasks or scenario.rounds)"
NEVER_THERE = "the client had not joined when the run ended"


def reasons(missed: Iterable[tuple[str, int]], stored: StoredRun, history: pd.DataFrame) -> str:
    """Return a sentence for each reason, with those `missed` (client, task) pairs that it fits.

    `history` is that of the run's audit, which saves reading its log again.
    """
    records = stored.rounds()
    picked = {(pick["client"], each["round"]) for each in records for pick in each["picks"]}
    # A client without test samples is in the selector's log only.
    log = pd.concat([history[["round", "client", "task"]], stored.steering_log()])
    rounds_in_task = log.groupby(["client", "task"])["round"].unique().to_dict()
    last_task = log.groupby("client")["task"].max().to_dict()
    found: dict[str, list[str]] = defaultdict(list)
    for client, task in missed:
        if (client, task) in rounds_in_task:
            was_picked = any((client, round_) in picked for round_ in rounds_in_task[client, task])
            reason = FAILED if was_picked else NOT_PICKED
        elif client not in last_task:
            reason = NEVER_THERE
        elif task < last_task[client] or client in records[-1]["absent"]:
            reason = AWAY
        else:
            reason = NOT_REACHED
        found[reason].append(f"task {task} of {client}")
    return " ".join(f"In {len(tasks):,}, {why}: {listed(tasks)}." for why, tasks in found.items())
