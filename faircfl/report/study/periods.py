"""This module finds what a run's tasks are called in the user's data, such as `1999`."""

from collections import Counter
from collections.abc import Iterable

from server_app.results.run_results import Results
from server_app.store.data_record import stored_data_record

# This gives a period's name by client and task. A late client's first task is a late period.
PeriodNames = dict[tuple[str, int], str]


def period_names(results: Results) -> PeriodNames:
    """Return the names that a run's folder holds. Real sites do not tell that of every period."""
    if results.stored is None:
        return {}
    names: PeriodNames = {}
    tasks = results.audit.classes.set_index(["client", "class"])["class_task"].to_dict()
    for record in results.records:
        for client, preview in record.get("previews", {}).items():
            task = max((tasks.get((client, name), 0) for name in preview["counts"]), default=0)
            names[client, task] = preview["period"]
    for client, site in results.stored.status.sites.items():
        if site.period:
            names[client, site.task] = site.period
    if data := stored_data_record(results.stored.path):
        for client, records in data.tasks.items():
            names |= {(client, task): each.name for task, each in enumerate(records, 1)}
    return {key: name for key, name in names.items() if name}


def usual_name(names: PeriodNames, tasks: Iterable[tuple[str, int]]) -> str | None:
    """Return the period that over half of these clients' tasks are, or None if there is none."""
    counts = Counter(names.get(task) for task in tasks)
    return next((name for name, count in counts.items() if 2 * count > counts.total()), None)
