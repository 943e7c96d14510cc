"""This module writes a model card: a model's data, scores, fairness and limits, in Markdown."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from continual.data.encoders.pooling import MEAN
from continual.data.names import listed
from faircfl.core.errors import UserError
from faircfl.inference.finished import FinishedRun
from faircfl.inference.scorer import Scorer
from faircfl.inference.site_origin import SiteOrigin
from faircfl.inference.site_scores import right_answers, right_by_commonest
from faircfl.inference.site_statement import site_statement
from fairness.metrics import PERCENT
from fairness.wording import (
    gap_detail,
    gap_headline,
    left_behind_sentences,
    printable,
    unmeasured_sentences,
)
from server_app.results.fair_rounds import fair_rounds
from server_app.results.privacy_statement import Statement
from server_app.results.run_results import GAP_LOST_IN_NOISE, SHARED_MODEL_ONLY, Results
from server_app.store.stored_run import StoredRun

_FIGURES = (
    "final_pooled_accuracy",
    "pooled_balanced_accuracy",
    "average_accuracy",
    "constant_accuracy",
    "sensitivity",
    "precision",
    "auroc",
    "peak_forgetting",
)
_INPUT_FORMS = {
    "vector": "float32, unscaled, with NaN for an empty cell",
    "image": "uint8 pixels, channels first",
    "tokens": "int64 hashed word ids, padded with 0",
}


def model_card(
    run: FinishedRun,
    owners: Sequence[str | None],
    scorers: Sequence[Scorer],
    inputs: Mapping[str, Any],
    difference: float,
) -> str:
    """Return the card of an export.

    Args:
        run: the exported run.
        owners: whose models the ONNX file holds, with None for the shared one.
        scorers: those models.
        inputs: the contents of the export's `inputs.json`.
        difference: how far ONNX Runtime's outputs were from faircfl's.
    """
    if isinstance(run.origin, SiteOrigin):
        rounds, facts = (
            run.origin.file.round,
            _site_sections(run, run.origin, owners[0], scorers[0]),
        )
    else:
        stored = StoredRun.open(run.path)
        rounds, facts = stored.status.round, _run_sections(run, stored, owners, scorers)
    opening = (
        f"A classifier that faircfl trained with the method {run.config.method['name']}, in "
        f"{rounds} rounds. This folder holds {_held_models(owners)}. Its labels: "
        f"{listed(scorers[0].labels, 30)}."
    )
    sections = {"Use": _use(inputs, difference), **facts}
    parts = (f"## {title}\n\n" + "\n".join(lines) for title, lines in sections.items())
    return "\n\n".join(["# Model card", _escaped(opening), *parts]) + "\n"


def _run_sections(
    run: FinishedRun, stored: StoredRun, owners: Sequence[str | None], scorers: Sequence[Scorer]
) -> dict[str, Iterable[str]]:
    """Return the lines of the sections that describe the whole federation."""
    results, withdrawn = Results(stored.audit(), stored), stored.status.withdrawn
    assert results.privacy is not None
    exact = ["a personal model"] if any(owners) else []
    if not stored.status.real_sites:
        exact.append("this card's scores and counts")
    return {
        "Data": _bullets(_data(run, results, withdrawn)),
        "Scores": _scores(run, results, owners),
        "Fairness": _bullets(_fairness(results, withdrawn)),
        "Privacy": _privacy(results.privacy, exact),
        "Limits": _bullets([*_limits(run, scorers), *results.warnings.values()]),
    }


def _site_sections(
    run: FinishedRun, origin: SiteOrigin, owner: str | None, scorer: Scorer
) -> dict[str, Iterable[str]]:
    """Return the lines of the sections of a site's own export, which know of no other site."""
    data = f"This is model {run.number} of the run {run.id}, as it arrived at {run.site}."
    exact = ["a personal model"] if owner else []
    if scorer.calibration and origin.kept.is_fitted_here("personal" if owner else "shared"):
        exact.append("a calibration fitted at this site")
    return {
        "Data": _bullets([data, "The site does not know what data the other sites hold."]),
        "Scores": _site_scores(origin, scorer),
        "Privacy": _privacy(site_statement(origin.kept), [*exact, "this card's scores"]),
        "Limits": _bullets(_limits(run, [scorer])),
    }


def _site_scores(origin: SiteOrigin, scorer: Scorer) -> Iterator[str]:
    """Yield the lines of Markdown with a model's accuracy on the site's own test rows."""
    try:
        periods = origin.periods
    except (UserError, OSError):  # its text would name the site's paths
        yield "None were measured, because the site's own data could not be read."
        return
    is_right = right_answers(scorer, periods)
    if not len(is_right):
        yield "None were measured, because the site has no test rows."
        return
    yield "On this site's own test rows, which were held out of training."
    rows = [
        ("Test rows", f"{len(is_right):,}"),
        ("Accuracy (%)", PERCENT.number(is_right.mean())),
        ("Always the commonest label (%)", PERCENT.number(right_by_commonest(periods).mean())),
    ]
    yield from _table(("figure", "value"), rows)


def _held_models(owners: Sequence[str | None]) -> str:
    """Say whose models the ONNX file holds."""
    first, *others = owners
    if first:
        return f"the personal model of {first}"
    if others:
        return f"the shared model, and the personal models of {listed(others, len(others))}"
    return "the shared model, and no client's personal model"


def _escaped(text: str) -> str:
    """Escape Markdown, so that a user's names cannot become links, HTML or cells of a table."""
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", printable(text))


def _bullets(sentences: Iterable[str]) -> list[str]:
    return [f"- {_escaped(sentence)}" for sentence in sentences]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(map(_escaped, cells)) + " |"

    return ["", line(header), "|---" * len(header) + "|", *map(line, rows)]


def _use(inputs: Mapping[str, Any], difference: float) -> Iterator[str]:
    """Yield the lines of Markdown that say how to run the script, or the ONNX file itself."""
    x = inputs["x"]
    packages = "numpy onnxruntime pillow" if x["kind"] == "image" else "numpy onnxruntime"
    yield f"    pip install {packages}"
    yield "    python predict.py FILE > OUT.csv\n"
    yield (
        "`predict.py` is short, and with `inputs.json` it is the exact description of how a file "
        "becomes the model's input. To call `model.onnx` yourself:\n"
    )
    shape = " × ".join(map(str, ["rows", *x["shape"]]))
    yield f"- The input `x` is {shape}: {_INPUT_FORMS[x['kind']]}."
    if "schema" in inputs:
        yield (
            "- In it, a category is its place in the column's list, or infinity if it is not "
            "listed, and a date is its days from 1970."
        )
    if "encoder" in inputs:
        yield from _bullets([_encoder_instructions(inputs)])
    if "client" in inputs:
        yield "- The input `client` is its int64 number in `inputs.json`, or 0 for any other."
    yield (
        f"- The output `label` is a place in the `labels` of `inputs.json`, and "
        f"`{inputs['output']}` has a column for each of them."
    )
    yield "- Set `ORT_DISABLE_TELEMETRY=1`, as `predict.py` does, or ONNX Runtime sends usage data."
    yield f"\nOn made-up rows, ONNX Runtime's outputs were within {difference:.1g} of faircfl's."


def _encoder_instructions(inputs: Mapping[str, Any]) -> str:
    """Say how to make the embeddings of a pretrained encoder, which is not in the ONNX file."""
    encoder = inputs["encoder"]
    revision = f", at revision {encoder['revision']}," if "revision" in encoder else ""
    start = f"You must run the Hugging Face model {encoder['name']}{revision} first: "
    if "images" not in encoder:
        columns = "the columns of inputs.json, and then " if inputs.get("columns") else ""
        pooling = encoder["pooling"]
        if pooling != MEAN:
            pooling = f"{pooling} pooling, as sentence-transformers defines it,"
        return (
            f"{start}x is {columns}the {pooling} of its last layer over the text's first "
            f"{encoder['word_pieces']} word pieces and its special tokens."
        )
    channels, height, width = encoder["images"]
    shrinking = ""
    if encoder["size"]:
        shrinking = f", shrink that to {encoder['size']} pixels (bilinear, antialiased)"
    return (
        f"{start}read each image as `pixels` in predict.py does, at {height} × {width} with "
        f"{channels} channels, give it as RGB to the model's own image processor{shrinking}, and "
        "take as x the pooled output, or the first token's if it has no trained pooler."
    )


def _data(run: FinishedRun, results: Results, withdrawn: Collection[str]) -> Iterator[str]:
    """Yield sentences on how much data the remaining clients hold, and on how it was read."""
    clients = len(results.audit.clients.index.difference(list(withdrawn)))
    sentence = f"Read by data={run.config.data['name']}, at {clients:,} clients"
    if results.partition is not None:
        remaining = results.partition[~results.partition["client"].isin(withdrawn)]
        sentence += f", which hold {remaining['train'].sum():,} training samples"
    yield f"{sentence}."
    if results.stored:
        yield from (note.text for note in results.stored.status.notes if not note.is_warning)


def _scores(run: FinishedRun, results: Results, owners: Sequence[str | None]) -> Iterator[str]:
    """Yield the lines of Markdown with the run's figures, and each period's before training."""
    yield _escaped(f"{results.caveat or 'On test samples that were held out of training'}.")
    if results.audit.intervals:
        yield f"{SHARED_MODEL_ONLY}."
    elif run.method.personal:
        caveat = "" if len(owners) > 1 else ", so they are not those of this file's one model"
        yield f"They are over all clients, each with its personal model{caveat}."
    rows, intervals = [], results.audit.intervals.figures if results.audit.intervals else {}
    for name in _FIGURES:
        metric, value = results.metrics[name], results.figures[name]
        if value is not None:
            number = metric.number(value)
            if name in intervals:
                low, high = map(metric.number, intervals[name])
                number += f" (95% interval for the noise: {low} to {high})"
            rows.append((metric.heading, number))
    yield from _table(("figure", "value"), rows)
    if results.positive and results.figures["sensitivity"] is not None:
        yield "\n" + _escaped(f"Sensitivity and precision are for the label {results.positive}.")
    if len(results.periods):
        yield "\nEach period was also scored before any training on it, as new data will be."
        before = results.periods["before"]
        rows = [(str(period), PERCENT.number(accuracy)) for period, accuracy in before.items()]
        yield from _table(("period", "accuracy (%)"), rows)


def _fairness(results: Results, withdrawn: Collection[str]) -> Iterator[str]:
    """Yield sentences on how the model serves clients and groups of people."""
    audit = results.audit
    accuracies = {
        client: accuracy
        for client, accuracy in audit.summary.client_accuracy.items()
        if client not in withdrawn
    }
    if len(accuracies) > 1:
        worst = min(accuracies, key=lambda client: accuracies[client])
        best = max(accuracies, key=lambda client: accuracies[client])
        yield (
            f"Accuracy runs from {PERCENT.number(accuracies[worst])}% at {worst} to "
            f"{PERCENT.number(accuracies[best])}% at {best}."
        )
    if audit.gap:
        yield f"{gap_headline(audit.gap)} {gap_detail(audit.gap, audit.groups)}"
    elif audit.intervals and audit.group_count:
        yield GAP_LOST_IN_NOISE
    else:
        yield "No gap between groups of people was measured; data.group does that."
    yield (
        "Of the rounds in which results changed, similar clients gained alike (DAF) in "
        f"{fair_rounds(audit, 'daf')}, and forgot alike (DFF) in {fair_rounds(audit, 'dff')}."
    )
    yield from left_behind_sentences(
        {
            score: {name: rounds for name, rounds in clients.items() if name not in withdrawn}
            for score, clients in audit.summary.left_behind.items()
        }
    )
    yield from unmeasured_sentences(audit.why_unmeasured)


def _limits(run: FinishedRun, scorers: Sequence[Scorer]) -> Iterator[str]:
    """Yield sentences on what the model cannot be trusted with."""
    yield (
        "It gives one of its labels however unlike the training data a sample is. Before "
        "using it at a new site or in a new period, check it there with faircfl evaluate."
    )
    counts = [scorer.calibration.samples if scorer.calibration else 0 for scorer in scorers]
    if all(counts):
        yield (
            f"Probabilities are calibrated on about {counts[-1]:,} validation samples, and hold "
            "while the labels stay about as common. The prediction is the likeliest label."
        )
    else:
        yield "It has no calibration, so it gives scores and not probabilities."
    if run.setup.kind == "task":
        yield "It was scored with each sample's task told. Here it must choose among all labels."
    yield "A model can reveal the data that trained it, and a personal model that of its client."


def _privacy(statement: Statement, exact: Sequence[str]) -> Iterator[str]:
    """Yield the lines of Markdown with a statement. `exact` is what the export holds beyond it."""
    yield _escaped(statement.headline) + "\n"
    details = list(statement.details)
    if exact and statement.outside:
        details.insert(
            0,
            f"Made from exact rows, and so not covered: {'; '.join(exact)}.",
        )
    yield from _bullets(details)
    for listing in statement.listings:
        yield from _table(listing.headings, listing.rows)
        yield "\n" + _escaped(listing.note)
    if statement.outside:
        yield "\nOutside the promise:\n"
        yield from _bullets(statement.outside)
