"""This check compares a private real run's intervals with the exact accuracies at its sites.

It needs the sites' own folders, as they were during the run, and spends none of their budget.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from client_app.evaluator import Evaluator
from client_app.hosted import site_client
from client_app.policy import NodeConfig
from client_app.protocol.requests import Agreement, SiteTask
from client_app.site.approval import approved_task
from client_app.site.settings import Site
from client_app.site_record import stored_history
from continual.building import make_setup, method_of
from continual.calibration import Calibration
from continual.data.scenario.parts import persons_of
from continual.prediction import best_classes
from continual.privacy.clipping import unit_weights
from continual.runtime.numbered_models import model_numbers, model_path
from continual.state import State
from fairness import audit
from fairness.noise import estimate, sum_counts
from server_app.opening import stored_config
from server_app.store.models import read_model
from server_app.store.stored_run import StoredRun
from server_app.table_rules import stored_rules

KEYS = ["client", "period", "round"]


def scorings(folder: Path, nodes: Sequence[NodeConfig]) -> pd.DataFrame:
    """Return a row for each fresh scoring of a period under a numbered model.

    Args:
        folder: the run's folder.
        nodes: each site's `--node-config`: its `name`, `data-path` and `state-dir`.

    Returns:
        The columns client, period, round, accuracy, low, high, exact and covered.
    """
    result = audit(StoredRun.open(folder).log())
    periods = result.classes[["client", "class", "class_task"]]
    fresh = result.log[result.log["fresh"]].merge(periods.rename(columns={"class_task": "period"}))
    counts = sum_counts(fresh, KEYS)
    found = estimate(counts)
    low, high = found.interval()
    table = counts[[]].assign(accuracy=found.accuracy, low=low, high=high).reset_index()
    rows = [row for node in nodes for row in _exact(folder, Site.of(node), table)]
    table = table.merge(pd.DataFrame(rows, columns=[*KEYS, "exact"]))
    return table.assign(covered=table["exact"].between(table["low"], table["high"]))


def _exact(folder: Path, site: Site, due: pd.DataFrame) -> Iterator[tuple[str, int, int, float]]:
    """Yield the shared model's accuracy on a site's test rows, for each scoring that is `due`."""
    config = stored_config(folder)
    task = SiteTask.for_sites(config, stored_rules(config, simulated=False))
    clients = site_client(approved_task(task, site), site, StoredRun.open(folder).id)
    clients.look_again(site.name, stored_history(clients))
    for number in model_numbers(folder):
        model = read_model(folder, model_path(folder, number))
        agreement, round_ = Agreement(**model.values["agreement"]), model.values["round"]
        setup = make_setup(config, clients.spec, agreement.capacity)
        evaluator = Evaluator(method_of(config), setup, "test")
        evaluator.use(State(model.arrays, model.values["model"]), State())
        stored = model.values["calibrations"].get("shared", {"slope": 1.0, "offsets": {}})
        offsets = {int(label): offset for label, offset in stored["offsets"].items()}
        calibration = Calibration(stored["slope"], offsets, samples=0)
        for period in due.loc[(due["client"] == site.name) & (due["round"] == round_), "period"]:
            parts, right = clients.task(site.name, period), []
            for part in (each for each in parts if each.count("test")):
                scores = evaluator.scores(agreement, part, "test", 0)
                deciding = calibration.deciding_scores(scores, agreement.known)
                given = best_classes(deciding, agreement.known)
                right += (given == agreement.labels.index(part.label)).tolist()
            if right:
                weights = unit_weights(len(right), persons_of(parts, "test"))
                yield site.name, period, round_, float(np.average(right, weights=weights))


def print_coverage(folder: Path, nodes: Sequence[NodeConfig]) -> None:
    """Print how often the intervals cover the exact accuracies, and how wide they are."""
    table = scorings(folder, nodes)
    first = table.drop_duplicates(["client", "period"])
    for name, rows in (("all scorings", table), ("each period's first", first)):
        width = 100 * (rows["high"] - rows["low"]).median()
        print(
            f"{name}: {rows['covered'].mean():.1%} of {len(rows)} covered, {width:.1f} points wide"
        )
    last = table.drop_duplicates(["client", "period"], keep="last")
    exact = last.groupby("client")["exact"].mean()
    intervals = audit(StoredRun.open(folder).log()).intervals
    assert intervals is not None
    for name, value, (low, high) in [
        ("average accuracy", exact.mean(), intervals.figures["average_accuracy"]),
        *((name, exact[name], intervals.client_accuracy[str(name)]) for name in exact.index),
    ]:
        print(f"{name}: exactly {value:.1%}, with the interval {low:.1%} to {high:.1%}")
