"""The data behind the page's view of one run, cut down to what a reader can take in."""

import base64
import gzip
import io
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from faircfl.core.errors import UserError
from faircfl.report.study import Run, Study
from fairness import FEATURES, Audit, pair_gaps
from fairness.arrays import Floats, Ints, plain_rows
from fairness.features import cosines, directions

MAX_CLIENTS = 30
MAX_ROUNDS = 400
MAX_LISTED = 30
MAX_SUFFERING = 5
# Shared by all runs on the page, so that its size stays a few MB.
PAIRS_PER_PAGE = 1_000_000
SAMPLE_BYTES_PER_PAGE = 2_500_000
SAMPLES_PER_CLASS = 4
# Matrix entries travel as whole thousandths, rounded down so that none crosses a threshold.
_SCALE, _NOT_JUDGED = 1000, -1
_SERIES = ["task", "clients", "accuracy", "worst_accuracy", "daf", "dff", "informative"]


def packed_views(study: Study) -> list[str]:
    """For each run, its view as gzipped JSON in base64, which the page unpacks on demand."""
    views = [run_view(run, PAIRS_PER_PAGE // len(study.members)) for run in study.members]
    room = SAMPLE_BYTES_PER_PAGE
    # Every group gets its first seed's images before any group gets its second's.
    turns = [study.runs_of(run.group).index(run) for run in study.members]
    for position in np.argsort(turns, kind="stable"):
        run, view = study.members[position], views[position]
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
    return [base64_text(gzip.compress(json.dumps(view).encode(), 6, mtime=0)) for view in views]


def run_view(run: Run, pairs: int = PAIRS_PER_PAGE) -> dict[str, Any]:
    """Plain values for the page's script, with at most about `pairs` entries of each matrix."""
    result = run.audit
    clients = shown_clients(result.clients["average_accuracy"])
    records = {record["round"]: record for record in run.records}
    table = result.rounds.set_index("round")
    numbers = sorted(set(table.index) | set(records))
    most = min(MAX_ROUNDS, max(10, 2 * pairs // len(clients) ** 2))
    shown = spread_out(numbers, most)

    history = result.history
    waits = history.groupby("round")["wait"].max().cummax()
    series = table[_SERIES].assign(wait=waits).reindex(shown).round(4)
    rounds, names = history["round"].to_numpy(), history["client"].to_numpy()
    position = pd.Index(clients).get_indexer(names)
    features, selected = history[list(FEATURES)].to_numpy(), history["selected"].to_numpy()
    outcomes = history[["accuracy_change", "forgetting"]].to_numpy().T
    least = result.thresholds.min_similarity
    frames = []
    for number in shown:
        rows = slice(*np.searchsorted(rounds, [number, number + 1]))
        state = np.zeros(len(clients), dtype=np.int64)
        visible = position[rows] >= 0
        state[position[rows][visible]] = 1 + selected[rows][visible]
        matrices = _matrices(features[rows], outcomes[:, rows], position[rows], len(clients), least)
        events = _events(records.get(number), names[rows][selected[rows]].tolist())
        frames.append({"round": int(number), "state": state.tolist(), **matrices, **events})
    stored = run.stored
    return {
        "clients": clients,
        "clientCount": len(result.clients),
        "roundCount": len(numbers),
        "pairThreshold": result.thresholds.pair_threshold,
        "roundThreshold": result.thresholds.round_threshold,
        "frames": frames,
        "series": series.astype(object).where(series.notna(), None).to_dict("list"),
        **_suffering(result),
        "mark": run.results.mark,
        "notes": list(run.results.warnings.values()),
        "overrides": list(stored.overrides) if stored else [],
    }


def _suffering(result: Audit) -> dict[str, Any]:
    """The clients and the classes that lost most points since their tasks ended."""
    classes = result.classes.assign(lost=lambda rows: rows["initial_accuracy"] - rows["accuracy"])
    earlier = classes[classes["forgetting"].notna()]
    clients = result.clients.assign(lost=earlier.groupby("client")["lost"].mean()).reset_index()

    def worst(table: pd.DataFrame, accuracy: str) -> Any:
        ranked = table.sort_values(["lost", accuracy], ascending=[False, True])
        return plain_rows(ranked.head(MAX_SUFFERING))

    return {
        "worstClients": worst(clients, "average_accuracy"),
        "worstClasses": worst(classes, "accuracy"),
    }


def spread_out(items: Sequence[Any], most: int) -> list[Any]:
    """At most so many items, evenly spaced from the first to the last."""
    positions = np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)
    return [items[position] for position in positions]


def shown_clients(clients: "pd.Series[float]") -> list[str]:
    """All clients if they fit; or else the worst off, then a sample from there to the best."""
    if len(clients) <= MAX_CLIENTS:
        return list(clients.index)
    ranked = clients.sort_values(kind="stable").index.tolist()
    worst, rest = ranked[: MAX_CLIENTS // 2], ranked[MAX_CLIENTS // 2 :]
    return [*worst, *spread_out(rest, MAX_CLIENTS - len(worst))]


def _matrices(
    features: Floats, outcomes: Floats, position: Ints, size: int, min_similarity: float
) -> dict[str, list[int]]:
    """The upper triangles of S, DAF and DFF. S is normalised over all clients, shown or not."""
    visible = position >= 0
    everyone = directions(features)
    unit, values = np.full((size, everyone.shape[1]), np.nan), np.full((2, size), np.nan)
    unit[position[visible]] = everyone[visible]
    values[:, position[visible]] = outcomes[:, visible]
    similar = cosines(unit, unit)
    judged = np.where(similar >= min_similarity, similar, np.nan)
    stack = np.stack([similar, pair_gaps(judged, values[0]), pair_gaps(judged, values[1])])
    scaled = np.floor(stack[:, ~np.tri(size, dtype=bool)] * _SCALE + 1e-10)
    entries = np.where(np.isnan(scaled), _NOT_JUDGED, scaled).astype(np.int64).tolist()
    return dict(zip(("similarity", "daf", "dff"), entries, strict=True))


def _events(record: dict[str, Any] | None, trained: list[str]) -> dict[str, Any]:
    record = record or {"picks": [{"client": name} for name in trained]}
    picks = [[pick["client"], pick.get("reason", "")] for pick in record.get("picks", [])]
    failures = [
        [failure["client"], f"{failure['stage']}: {failure['cause']}"]
        for failure in record.get("failures", [])
    ]
    return {
        "picks": picks[:MAX_LISTED],
        "pickCount": len(picks),
        "failures": failures[:MAX_LISTED],
        "failureCount": len(failures),
        "skipped": bool(record.get("skipped")),
    }


def _sample_table(samples: dict[int, dict[str, Any]]) -> dict[str, Any]:
    labels = dict.fromkeys(label for images in samples.values() for label in sorted(images))
    rows = [[label, [_strip(images.get(label)) for images in samples.values()]] for label in labels]
    return {"tasks": list(samples), "rows": rows}


def _strip(images: Any) -> str | None:
    """The first few (n, channels, height, width) images side by side, as a PNG in base64."""
    if images is None or images.ndim != 4 or not images.size or images.dtype != np.uint8:
        return None
    row = np.concatenate(list(images[:SAMPLES_PER_CLASS]), axis=-1)
    picture = Image.fromarray(row.transpose(1, 2, 0) if len(row) == 3 else row[0])
    data = io.BytesIO()
    picture.save(data, format="PNG")
    return base64_text(data.getvalue())


def base64_text(data: bytes) -> str:
    return base64.b64encode(data).decode("ascii")
