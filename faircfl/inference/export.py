"""This module writes a folder that predicts without faircfl or torch: an ONNX model and more."""

import json
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

from continual.data.encoders.checkpoint import EDGES
from continual.data.schema.file import schema_text
from continual.data.types import Spec
from continual.methods.base import Method
from continual.models.base import Architecture
from continual.runtime.storage import write_atomically
from faircfl.core.errors import UserError
from faircfl.inference.card import model_card
from faircfl.inference.description import describe_inputs
from faircfl.inference.finished import FinishedRun
from faircfl.inference.graph import Graph, check_onnx, onnx_bytes
from server_app.table_rules import SCHEMA_FILE
from server_app.trust.user_code import Code

ONNX_FILE = "model.onnx"
INPUTS_FILE = "inputs.json"
SCRIPT_FILE = "predict.py"
CARD_FILE = "MODEL_CARD.md"
MAX_CLIENTS = 100  # every row passes through all the models in a file


def export(
    folder: str | Path,
    output: str | Path | None = None,
    *,
    client: str | None = None,
    shared: bool = False,
    state_dir: str | Path | None = None,
    method: Method | None = None,
    model: Architecture | None = None,
    code: Code = (),
) -> Path:
    """Write a run's newest model as ONNX, with all that is needed to use it without faircfl.

    The files are `model.onnx`; `predict.py`, a script that runs it; `inputs.json`, that script's
    settings; `MODEL_CARD.md`; and a table's `schema.yaml`. Nothing is written unless ONNX Runtime's
    output on made-up rows matches faircfl's. This needs the extra `faircfl[export]`.

    Where the data names each row's client and the method has personal models beside a shared one,
    the file holds them all, unless `client` or `shared` names one.

    Args:
        folder: the folder of a run that has finished, or waits for new data.
        output: the folder to write, by default `export` in the run's. An earlier export there is
            replaced.
        client: the client whose personal model alone is exported. It is needed where there is
            no shared model.
        shared: whether to export only the shared model.
        state_dir: a real site's state folder, which holds that site's personal model.
        method: the method that the run was given as an object, if `resume` needs it again.
        model: the architecture that the run was given as an object, likewise.
        code: the files, folders or installed modules of its plug-ins, if it was made elsewhere.

    Returns:
        The folder that was written.

    Raises:
        UserError: if the extra is missing; the run is in mid-run or lacks the model that was
            named; the file would hold over 100 personal models; the model cannot be converted
            faithfully; or a file that is not an export's would be replaced.
    """
    _require_packages()
    run = FinishedRun(folder, state_dir, portable=True, code=code, method=method, model=model)
    if not run.status.is_settled or run.status.withdrawing:
        raise UserError(
            f"{run.path} is in mid-run, so the scores for the model's card are not this model's. "
            "Export when it is finished, or waits for new data"
        )
    target = Path(output).expanduser() if output else run.path / "export"
    _refuse_to_replace_other_files(target)

    owners = _owners(run, client, shared)
    scorers = [run.scorer(owner) for owner in owners]
    takes_edges = run.config.data.get("encoder") == EDGES
    graph = Graph(scorers, Spec("image", run.image_shape) if takes_edges else None)
    onnx = onnx_bytes(graph)
    difference = check_onnx(onnx, graph)
    description = describe_inputs(run, graph, owners)
    contents = {
        INPUTS_FILE: json.dumps(description, indent=1, ensure_ascii=False).encode(),
        ONNX_FILE: onnx,
        SCRIPT_FILE: files("faircfl.inference").joinpath("standalone.py").read_bytes(),
        CARD_FILE: model_card(run, owners, scorers, description, difference).encode(),
    }
    if layout := run.agreement.spec.table:
        contents[SCHEMA_FILE] = schema_text(layout.schema).encode()
    for name, content in contents.items():
        write_atomically(target / name, content)
    return target


def _require_packages() -> None:
    for package in ("onnx", "onnxscript", "onnxruntime"):
        if not find_spec(package):
            raise UserError(
                f"export needs {package}, of an optional extra: pip install 'faircfl[export]'"
            )


def _refuse_to_replace_other_files(target: Path) -> None:
    if (target / INPUTS_FILE).exists():  # it is written first, so the folder is an export
        return
    for name in (ONNX_FILE, SCRIPT_FILE, CARD_FILE, SCHEMA_FILE):
        if (target / name).exists():
            raise UserError(f"{target} holds a {name} that is not an export's. Name another folder")


def _owners(run: FinishedRun, client: str | None, shared: bool) -> list[str | None]:
    """Return whose models the file will hold, with None for the shared one."""
    if shared:
        run.require_shared_model()
    if client and not run.method.personal:
        raise UserError("this run has one model, which serves every client; leave out --client")
    if client or shared or not run.method.has_shared_model or not run.config.data.get("client"):
        return [client]
    if len(run.personal_clients) > MAX_CLIENTS:
        raise UserError(
            f"one file holds at most {MAX_CLIENTS} clients' personal models, and this run has "
            f"{len(run.personal_clients):,}. Give --shared, or --client NAME"
        )
    return [None, *run.personal_clients]
