"""This module prepares the data behind the page's view of one run. report.run.js draws it."""

import io
import json
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from faircfl.core.errors import UserError
from faircfl.report.losses import clear_losses
from faircfl.report.packing import View, base64_text, pack, plain_columns
from faircfl.report.sampling import evenly_spaced, shown_clients
from faircfl.report.study import Study
from faircfl.report.study.periods import usual_name
from faircfl.report.study.run import ScoredRun
from fairness import FEATURES, Audit, pair_gaps
from fairness.arrays import Bools, Floats, Ints, plain_rows
from fairness.every_client import BEHIND_COLUMNS
from fairness.features import DECIMALS, cosines, directions
from fairness.label_mixes import mix_cosines, mixes_of_rounds

MAX_ROUNDS = 400
MAX_EVENTS = 30  # picks, failures or clients left behind, listed for one round
MAX_WORST = 5  # clients or classes, listed as having suffered most
SAMPLES_PER_CLASS = 4
# All runs on the page share these two budgets, so that its size stays a few MB.
PAIRS_PER_PAGE = 500_000
SAMPLE_BYTES_PER_PAGE = 2_500_000
# Matrix entries travel as whole thousandths, rounded down so that none crosses a threshold.
_SCALE = 1000
_NOT_JUDGED = -1
# These are a client's states in a round, as the script knows them.
_ABSENT, _PRESENT, _TRAINED = 0, 1, 2
_SERIES = [
    "task",
    "clients",
    "accuracy",
    "worst_accuracy",
    "worst_tenth_accuracy",
    "daf",
    "dff",
    "informative",
]
_BOUNDS = ["daf_low", "daf_high", "dff_low", "dff_high"]  # only a log with privacy noise has them


def packed_views(study: Study) -> list[str]:
    """Pack each run's view for the page."""
    views = {run: run_view(run, PAIRS_PER_PAGE // len(study.members)) for run in study.members}
    _add_samples(study, views)
    return [pack(view) for view in views.values()]


def run_view(run: ScoredRun, pairs: int = PAIRS_PER_PAGE) -> View:
    """Return plain values for the page's script, without the generated images.

    Args:
        run: the run.
        pairs: about how many entries each matrix may have over all rounds. This limits the rounds.
    """
    result = run.audit
    clients = shown_clients(result.clients["average_accuracy"])
    all_rounds = sorted({*result.rounds["round"], *(record["round"] for record in run.records)})
    affordable_rounds = max(10, 2 * pairs // len(clients) ** 2)
    rounds = evenly_spaced(all_rounds, min(MAX_ROUNDS, affordable_rounds))
    return {
        "clients": clients,
        "clientCount": len(result.clients),
        "roundCount": len(all_rounds),
        "pairThreshold": result.thresholds.pair_threshold,
        "roundThreshold": result.thresholds.round_threshold,
        "frames": _frames(run, clients, rounds),
        "series": _series(result, rounds),
        **_who_suffered_most(run),
        "caveat": run.results.caveat,
        "notes": list(run.results.warnings.values()),
        "overrides": list(run.stored.overrides) if run.stored else [],
    }


def _series(result: Audit, rounds: list[int]) -> dict[str, list[Any]]:
    """Return the federation's figures in these rounds, with the longest wait up to each."""
    waits = result.history.groupby("round")["wait"].max().cummax()
    columns = _SERIES + _BOUNDS if result.intervals else _SERIES
    series = result.rounds.set_index("round")[columns].assign(wait=waits).reindex(rounds)
    return plain_columns(series)


def _frames(run: ScoredRun, clients: list[str], rounds: list[int]) -> list[dict[str, Any]]:
    """Return a frame for each of these rounds: the clients' states, the matrices and the events."""
    history = run.audit.history
    records = {record["round"]: record for record in run.records}
    row_rounds = history["round"].to_numpy()
    names = history["client"].to_numpy()
    selected = history["selected"].to_numpy()
    tasks = history["task"].to_numpy()
    is_behind = history[list(BEHIND_COLUMNS.values())].any(axis=1).to_numpy()
    features = history[list(FEATURES)].to_numpy()
    outcomes = history[["accuracy_change", "forgetting"]].to_numpy().T
    places = pd.Index(clients).get_indexer(names)  # -1 for a client that is not shown
    min_similarity = run.audit.thresholds.min_similarity
    frames = []
    for number in rounds:
        rows = slice(*np.searchsorted(row_rounds, [number, number + 1]))
        is_shown = places[rows] >= 0
        state = np.full(len(clients), _ABSENT)
        state[places[rows][is_shown]] = np.where(selected[rows][is_shown], _TRAINED, _PRESENT)
        similarity = _similarity(run.audit, number, features[rows], is_shown)
        matrices = _matrices(
            similarity,
            outcomes[:, rows][:, is_shown],
            places[rows][is_shown],
            len(clients),
            min_similarity,
        )
        events = _events(records.get(number), names[rows][selected[rows]].tolist())
        behind = names[rows][is_behind[rows]].tolist()
        frames.append(
            {
                "round": int(number),
                "period": usual_name(run.periods, zip(names[rows], tasks[rows], strict=True)),
                "state": state.tolist(),
                "behind": behind[:MAX_EVENTS],
                "behindCount": len(behind),
                **matrices,
                **events,
            }
        )
    return frames


def _similarity(result: Audit, number: int, features: Floats, is_shown: Bools) -> Floats:
    """Return one round's S among the shown clients. It is normalised over all present ones."""
    shown = directions(features)[is_shown]
    similarity = cosines(shown, shown)
    if result.mixes and len(shown):
        mixes = mixes_of_rounds(result.mixes, np.array([number]), len(features))[:, is_shown]
        similarity = np.round(similarity * mix_cosines(mixes, mixes)[0], DECIMALS)
    return similarity


def _matrices(
    present: Floats, outcomes: Floats, places: Ints, size: int, min_similarity: float
) -> dict[str, list[int]]:
    """Return the upper triangles of one round's S, DAF and DFF among the shown clients.

    Args:
        present: S among those of them that are present.
        outcomes: their changes in accuracy, and their forgetting, as two rows.
        places: each one's place among the shown clients.
        size: the number of shown clients.
        min_similarity: a less similar pair is not judged.
    """
    similarity = np.full((size, size), np.nan)
    similarity[np.ix_(places, places)] = present
    shown_outcomes = np.full((2, size), np.nan)
    shown_outcomes[:, places] = outcomes
    accuracy_change, forgetting = shown_outcomes
    judged = np.where(similarity >= min_similarity, similarity, np.nan)
    stack = np.stack(
        [similarity, pair_gaps(judged, accuracy_change), pair_gaps(judged, forgetting)]
    )
    scaled = np.floor(stack[:, ~np.tri(size, dtype=bool)] * _SCALE + 1e-10)
    entries = np.where(np.isnan(scaled), _NOT_JUDGED, scaled).astype(np.int64).tolist()
    return dict(zip(("similarity", "daf", "dff"), entries, strict=True))


def _events(record: dict[str, Any] | None, trained: list[str]) -> dict[str, Any]:
    """Return a round's picks and failures. Without a record, the picks are those who `trained`."""
    record = record or {"picks": [{"client": name} for name in trained]}
    picks = [[pick["client"], pick.get("reason", "")] for pick in record.get("picks", [])]
    failures = [
        [failure["client"], f"{failure['stage']}: {failure['cause']}"]
        for failure in record.get("failures", [])
    ]
    return {
        "picks": picks[:MAX_EVENTS],
        "pickCount": len(picks),
        "failures": failures[:MAX_EVENTS],
        "failureCount": len(failures),
        "skipped": bool(record.get("skipped")),
    }


def _who_suffered_most(run: ScoredRun) -> View:
    """Return the clients and the classes that most clearly lost since their tasks ended."""
    clients = clear_losses(run.audit, ["client"]).head(MAX_WORST)
    classes = clear_losses(run.audit, ["client", "class", "class_task"]).head(MAX_WORST)
    tasks = zip(classes["client"], classes["class_task"], strict=True)
    classes["label"] = classes["class"].map(run.audit.class_labels)
    classes["period"] = [run.periods.get(task) for task in tasks]
    return {"worstClients": plain_rows(clients), "worstClasses": plain_rows(classes)}


def _add_samples(study: Study, views: dict[ScoredRun, View]) -> None:
    """Add the runs' generated images to their views, for as long as the page has room."""
    room = SAMPLE_BYTES_PER_PAGE
    for run in study.first_seeds_first():
        view = views[run]
        try:
            samples = run.stored.samples() if run.stored else {}
        except (UserError, OSError) as error:
            view["samplesNote"] = str(error)
            continue
        if samples and room <= 0:
            view["samplesNote"] = "Left out to keep this page small. Report on this run alone."
        elif samples:
            view["samples"] = _sample_table(samples)
            room -= len(json.dumps(view["samples"]))


def _sample_table(samples: dict[int, dict[str, Any]]) -> dict[str, Any]:
    """Lay out images, given by task and class, with a row for a class and a column for a task."""
    labels: list[str] = []
    for images in samples.values():
        labels += sorted(images)
    rows = []
    for label in dict.fromkeys(labels):
        rows.append([label, [_image_strip(images.get(label)) for images in samples.values()]])
    return {"tasks": list(samples), "rows": rows}


def _image_strip(images: Any) -> str | None:
    """Return the first few (n, channels, height, width) images side by side, as a base64 PNG."""
    if images is None or images.ndim != 4 or not images.size or images.dtype != np.uint8:
        return None
    strip = np.concatenate(list(images[:SAMPLES_PER_CLASS]), axis=-1)
    is_colour = len(strip) == 3
    picture = Image.fromarray(strip.transpose(1, 2, 0) if is_colour else strip[0])
    data = io.BytesIO()
    picture.save(data, format="PNG")
    return base64_text(data.getvalue())
