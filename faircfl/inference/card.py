"""A model card: what a model was trained on, how it scored, for whom, and its limits."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from continual.data.names import listed
from faircfl.inference.finished import FinishedRun, Scorer
from fairness.metrics import PERCENT
from fairness.wording import gap_detail, gap_headline, printable, unmeasured_sentences
from server_app.results.figures import Results
from server_app.store.stored_run import StoredRun

_SCORES = (
    "final_pooled_accuracy",
    "balanced_accuracy",
    "average_accuracy",
    "constant_accuracy",
    "sensitivity",
    "precision",
    "auroc",
    "peak_forgetting",
)
_FORMS = {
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
    """Markdown. `owners` are whose models the file holds, and `inputs` is its inputs.json."""
    stored = StoredRun.open(run.path)
    results, config = Results(stored.audit(), stored), run.config
    holds = f"the personal model of {owners[0]}" if owners[0] else "the shared model"
    holds += f", and {len(owners) - 1} clients' personal models" * (len(owners) > 1)
    opening = (
        f"A classifier that faircfl trained with the method {config.method['name']}, in "
        f"{stored.status.round} rounds. This folder holds {holds}. Its labels: "
        f"{listed(scorers[0].labels, 30)}."
    )
    sections = {
        "Use": _use(inputs, difference),
        "Data": _bullets(_data(run, results)),
        "Scores": _scores(run, results, owners),
        "Fairness": _bullets(_fairness(run, results)),
        "Limits": _bullets(_limits(run, results, scorers)),
    }
    parts = (f"## {title}\n\n" + "\n".join(lines) for title, lines in sections.items())
    return "\n\n".join(["# Model card", _text(opening), *parts]) + "\n"


def _text(text: str) -> str:
    """Names are the user's, and must not become links, HTML or cells of a table."""
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", printable(text))


def _bullets(lines: Iterable[str]) -> list[str]:
    return [f"- {_text(line)}" for line in lines]


def _table(*rows: Sequence[str]) -> list[str]:
    lines = ["| " + " | ".join(map(_text, row)) + " |" for row in rows]
    return ["", lines[0], "|---" * len(rows[0]) + "|", *lines[1:]]


def _use(inputs: Mapping[str, Any], difference: float) -> Iterator[str]:
    x = inputs["x"]
    yield "    pip install numpy onnxruntime" + " pillow" * (x["kind"] == "image")
    yield "    python predict.py FILE > OUT.csv\n"
    yield (
        "`predict.py` is short, and with `inputs.json` it is the exact description of how a file "
        "becomes the model's input. To call `model.onnx` yourself:\n"
    )
    shape = " × ".join(map(str, ["rows", *x["shape"]]))
    yield f"- The input `x` is {shape}: {_FORMS[x['kind']]}."
    if encoder := inputs.get("encoder"):
        yield f"- {_text(_encoder(encoder, bool(inputs.get('columns'))))}"
    if "client" in inputs:
        yield "- The input `client` is its int64 number in `inputs.json`, or 0 for any other."
    yield (
        f"- The output `label` is a place in the `labels` of `inputs.json`, and "
        f"`{inputs['output']}` has a column for each of them."
    )
    yield "- Set `ORT_DISABLE_TELEMETRY=1`, as `predict.py` does, or ONNX Runtime sends usage data."
    yield f"\nOn made-up rows, ONNX Runtime's outputs were within {difference:.1g} of faircfl's."


def _encoder(encoder: Mapping[str, Any], has_columns: bool) -> str:
    start = f"You must run the Hugging Face model {encoder['name']} first: "
    if "images" not in encoder:
        return (
            f"{start}x is {'the columns of inputs.json, and then ' * has_columns}the mean of its "
            f"last layer over the text's first {encoder['word_pieces']} word pieces and its "
            "special tokens."
        )
    channels, height, width = encoder["images"]
    size = encoder["size"] and f", shrink that to {encoder['size']} pixels (bilinear, antialiased)"
    return (
        f"{start}read each image as `pixels` in predict.py does, at {height} × {width} with "
        f"{channels} channels, give it as RGB to the model's own image processor{size or ''}, and "
        "take as x the pooled output, or the first token's if it has no trained pooler."
    )


def _data(run: FinishedRun, results: Results) -> Iterator[str]:
    sizes = results.partition
    sizes = None if sizes is None else sizes[~sizes["client"].isin(run.status.withdrawn)]
    samples = "" if sizes is None else f", which hold {sizes['train'].sum():,} training samples"
    clients = len(results.audit.clients.index.difference(run.status.withdrawn))
    yield f"Read by data={run.config.data['name']}, at {clients:,} clients{samples}."
    notes = results.stored.status.notes if results.stored else ()
    yield from (note.text for note in notes if not note.is_warning)


def _scores(run: FinishedRun, results: Results, owners: Sequence[str | None]) -> Iterator[str]:
    yield _text(f"{results.mark or 'On test samples that were held out of training'}.")
    if run.method.personal:
        same = "" if len(owners) > 1 else ", so they are not those of this file's one model"
        yield f"They are over all clients, each with its personal model{same}."
    figures = ((results.metrics[name], results.figures[name]) for name in _SCORES)
    rows = [(m.heading, m.number(value)) for m, value in figures if value is not None]
    yield from _table(("figure", "value"), *rows)
    if results.positive:
        yield "\n" + _text(f"Sensitivity and precision are for the label {results.positive}.")
    if len(periods := results.periods):
        yield "\nEach period was also scored before any training on it, as new data will be."
        rows = [(str(name), PERCENT.number(before)) for name, before in periods["before"].items()]
        yield from _table(("period", "accuracy (%)"), *rows)


def _fairness(run: FinishedRun, results: Results) -> Iterator[str]:
    result = results.audit
    scored = result.summary.client_accuracy
    clients = {name: scored[name] for name in scored if name not in run.status.withdrawn}
    if len(clients) > 1:
        worst, best = (pick(clients, key=clients.__getitem__) for pick in (min, max))
        yield (
            f"Accuracy runs from {PERCENT.number(clients[worst])}% at {worst} to "
            f"{PERCENT.number(clients[best])}% at {best}."
        )
    if result.gap:
        yield f"{gap_headline(result.gap)} {gap_detail(result.gap, result.groups)}"
    else:
        yield "No gap between groups of people was measured; data.group does that."
    yield (
        "Of the rounds in which results changed, similar clients gained alike (DAF) in "
        f"{result.informative('daf')}, and forgot alike (DFF) in {result.informative('dff')}."
    )
    yield from unmeasured_sentences(result)


def _limits(run: FinishedRun, results: Results, scorers: Sequence[Scorer]) -> Iterator[str]:
    yield (
        "It always gives one of its labels, however unlike the training data a sample is. Before "
        "using it at a new site or in a new period, check it there with faircfl evaluate."
    )
    if all(counts := [each.calibration.samples if each.calibration else 0 for each in scorers]):
        yield (
            f"Probabilities are calibrated on about {counts[-1]:,} validation samples, and hold "
            "while the labels stay about as common. The prediction is the model's own answer, "
            "which in a close case need not be the likeliest label."
        )
    else:
        yield "It has no calibration, so it gives scores and not probabilities."
    if run.setup.kind == "task":
        yield "It was scored with each sample's task told. Here it must choose among all labels."
    yield (
        "A model can reveal the data that trained it, and a personal model that of its client. "
        "There is no formal privacy guarantee."
    )
    yield from results.warnings.values()
