"""A folder that predicts without faircfl or torch: an ONNX model, its inputs and its card."""

import json
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from continual.data.encoders.edges import encode_images
from continual.data.encoders.embedding import EDGES
from continual.data.tables.categories import commonest_code
from continual.data.types import Spec
from continual.methods.base import Method
from continual.models.base import Architecture
from continual.runtime.storage import write_atomically
from faircfl.core.errors import UserError
from faircfl.inference.card import model_card
from faircfl.inference.finished import FinishedRun, Scorer
from faircfl.inference.graph import Graph, onnx_bytes
from faircfl.inference.image_inputs import image_shape
from faircfl.inference.table_inputs import TableForm, takes_images

ONNX_FILE, INPUTS_FILE, SCRIPT_FILE, CARD_FILE = (
    "model.onnx",
    "inputs.json",
    "predict.py",
    "MODEL_CARD.md",
)
MOST_CLIENTS = 100  # every row passes through all the models in a file
PROBES, TOLERANCE = 64, 1e-3


def export(
    folder: str | Path,
    output: str | Path | None = None,
    *,
    client: str | None = None,
    shared: bool = False,
    state_dir: str | Path | None = None,
    method: Method | None = None,
    model: Architecture | None = None,
) -> Path:
    """Returns the folder that it wrote, by default `export` in the run's.

    Where the data names each row's client, the file holds their personal models too, unless
    `client` or `shared` names one model. The other arguments are those of `load_model`.
    """
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise UserError(
            f"export needs {missing[0]}, of an optional extra: pip install 'faircfl[export]'"
        )
    run = FinishedRun(folder, state_dir, portable=True, method=method, model=model)
    if not run.status.is_settled or run.status.withdrawing:
        raise UserError(
            f"{run.path} is in mid-run, so the scores for the model's card are not this model's. "
            "Export when it is finished, or waits for new data"
        )
    target = Path(output).expanduser() if output else run.path / "export"
    ours = (ONNX_FILE, SCRIPT_FILE, CARD_FILE)
    if not (target / INPUTS_FILE).exists() and (
        taken := [n for n in ours if (target / n).exists()]
    ):
        raise UserError(f"{target} holds a {taken[0]} that is not an export's. Name another folder")
    owners = _owners(run, client, shared)
    scorers = [run.scorer(owner) for owner in owners]
    is_edges = run.config.data.get("encoder") == EDGES
    graph = Graph(scorers, Spec("image", image_shape(run)) if is_edges else None)
    data = onnx_bytes(graph, has_clients=len(owners) > 1)
    difference = _checked(data, graph, scorers)
    description = _description(run, graph, owners)
    contents = {
        INPUTS_FILE: json.dumps(description, indent=1, ensure_ascii=False).encode(),
        ONNX_FILE: data,
        SCRIPT_FILE: files("faircfl.inference").joinpath("standalone.py").read_bytes(),
        CARD_FILE: model_card(run, owners, scorers, description, difference).encode(),
    }
    for name, content in contents.items():
        write_atomically(target / name, content)
    return target


def _owners(run: FinishedRun, client: str | None, shared: bool) -> list[str | None]:
    """Whose models the file holds, with None for the shared one."""
    if shared and not run.method.has_shared_model:
        raise UserError("this run has no shared model: each client has only its own")
    if client and not run.method.personal:
        raise UserError("this run has one model, which serves every client; leave out --client")
    if client or shared or not run.method.has_shared_model or not run.config.data.get("client"):
        return [client]
    if len(run.personal_clients) > MOST_CLIENTS:
        raise UserError(
            f"one file holds at most {MOST_CLIENTS} clients' personal models, and this run has "
            f"{len(run.personal_clients):,}. Give --shared, or --client NAME"
        )
    return [None, *run.personal_clients]


def _checked(data: bytes, graph: Graph, scorers: list[Scorer]) -> float:
    """The largest difference between ONNX Runtime's outputs and `predict`'s, on made-up rows."""
    import onnxruntime

    x = graph.example(max(PROBES, len(scorers)))
    owners = np.arange(len(x)) % len(scorers)
    feed = {"x": x} | ({"client": owners} if len(scorers) > 1 else {})
    try:
        session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
        found = session.run(None, feed)[1]
    except Exception as error:  # it has a class for each status
        raise UserError(
            f"ONNX Runtime cannot run this model, so none was written: {error}"
        ) from None
    raw = encode_images(x) if graph.input_spec != scorers[0].agreement.spec else x
    differences = np.zeros(len(x))
    for number, scorer in enumerate(scorers):
        rows = owners == number
        scores = scorer.scores(raw[rows])
        wanted = scorer.probabilities(scores, graph.labels) if graph.is_calibrated else None
        if wanted is None:
            wanted = scores[:, [*map(scorer.agreement.labels.index, graph.labels)]]
        differences[rows] = abs(found[rows] - wanted).max(1) / max(1, abs(wanted).max())
    # Shrinking an image rounds its pixels, and the two may round a rare one differently.
    if not np.quantile(differences, 0.9) <= TOLERANCE:
        raise UserError(
            f"The ONNX model is {differences.max():.2g} off the run's, so none was written."
        )
    return float(differences.max())


def _description(run: FinishedRun, graph: Graph, owners: list[str | None]) -> dict[str, Any]:
    spec, data = graph.input_spec, run.config.data
    described: dict[str, Any] = {
        "labels": graph.labels,
        "output": "probabilities" if graph.is_calibrated else "scores",
        "x": {"kind": spec.kind, "shape": spec.shape},
    }
    if len(owners) > 1:
        numbers = {name: number for number, name in enumerate(owners) if name}
        described["client"] = {"column": data["client"], "numbers": numbers}
    if data.get("encoder") not in (None, EDGES):
        encoder = Path(data["encoder"])
        described["encoder"] = {"name": encoder.name if encoder.is_absolute() else data["encoder"]}
        if takes_images(run):
            described["encoder"] |= {"images": image_shape(run), "size": run.config.encoder_size}
        else:
            described["encoder"] |= {"word_pieces": data["length"]}
    if takes_images(run):
        return described | {"bits": run.agreement.spec.bits}
    form = TableForm(run)
    columns: list[dict[str, Any]] = [
        {"name": key, "at": at, "binary": at not in spec.scaled} for key, at in form.numbers.items()
    ]
    for key, place in form.categories.items():
        columns.append({"name": key, "at": place.start, "width": place.stop - place.start})
        if seen := run.categories.get(key):
            commonest = commonest_code(seen, columns[-1]["width"]).tolist()
            columns[-1] |= {"seen": list(seen), "commonest": commonest}
    if form.text is not None:
        described["text"] = {"column": form.text, "vocabulary": spec.vocabulary or None}
    return described | {"columns": sorted(columns, key=lambda column: column["at"])}
