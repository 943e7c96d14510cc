"""This module writes a folder that predicts without faircfl or torch: an ONNX model and more."""

import json
from collections.abc import Mapping, Sequence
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
from faircfl.inference.export_folder import (
    CARD_FILE,
    INPUTS_FILE,
    ONNX_FILE,
    SCRIPT_FILE,
    remember_export,
    require_replaceable_folder,
)
from faircfl.inference.finished import FinishedRun
from faircfl.inference.graph import Graph, check_onnx, onnx_bytes
from faircfl.inference.server_origin import ServerOrigin
from faircfl.outputs.places import output_path, require_outside_data
from faircfl.outputs.replacing import replacing_folder
from server_app.store.records import Status
from server_app.table_rules import SCHEMA_FILE
from server_app.trust.user_code import Code

MAX_CLIENTS = 100  # every row passes through all the models in a file


def export(
    folder: str | Path,
    output: str | Path | None = None,
    *,
    client: str | None = None,
    shared: bool = False,
    personal: bool = False,
    number: int | None = None,
    state_dir: str | Path | None = None,
    method: Method | None = None,
    model: Architecture | None = None,
    code: Code = (),
) -> Path:
    """Write a run's newest model as ONNX, with all that is needed to use it without faircfl.

    The files are `model.onnx`; `predict.py`, a script that runs it; `inputs.json`, that script's
    settings; `MODEL_CARD.md`; and a table's `schema.yaml`. Nothing is written unless ONNX Runtime's
    output on made-up rows matches faircfl's. This needs the extra `faircfl[export]`.

    The file holds the shared model alone, unless `client` or `personal` asks for personal ones,
    which reveal more of their clients' data. From a real site's own folder it holds the site's
    personal model, if it has one, unless `shared` is set. Only its owner can read the folder.

    Args:
        folder: the folder of a run that has finished or waits for new data, or a real site's own.
        output: the folder to write, by default `export` in the run's. It must be new, empty or
            an earlier export, which is replaced in one step.
        client: the client whose personal model alone is exported. It is needed where there is
            no shared model.
        shared: whether to export only the shared model, which is the default in a run's folder.
        personal: whether to add every client's personal model to the shared one. Each row is then
            scored by the model of the client that it names.
        number: at a site, which of the run's numbered models to export. None is the newest.
        state_dir: beside a run's folder, the folder of the real site whose model to export.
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
    run = FinishedRun(
        folder, state_dir, portable=True, number=number, code=code, method=method, model=model
    )
    if isinstance(run.origin, ServerOrigin):
        _require_scores_of_model(run, run.origin.status)
    target = output_path(output or run.path / "export")
    require_outside_data(target, run.config)
    require_replaceable_folder(target)

    contents = _contents(run, _owners(run, client, shared, personal))
    _write(contents, target, run.path)
    return target


def _require_scores_of_model(run: FinishedRun, status: Status) -> None:
    """Refuse a model that the run's latest scores, which its card would show, are not about."""
    if not status.is_settled or status.withdrawing:
        raise UserError(
            f"{run.path} is in mid-run, so the scores for the model's card are not this model's. "
            "Export when it is finished, or waits for new data"
        )
    if run.number < status.model:
        raise UserError(
            f"the scores for the card are those of model {status.model}, so only that can be "
            "exported from the run's folder. A real site can export any that it has kept"
        )


def _contents(run: FinishedRun, owners: Sequence[str | None]) -> dict[str, bytes]:
    """Convert and check these owners' models, and return the export's files by their names."""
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
    return contents


def _write(contents: Mapping[str, bytes], target: Path, run_folder: Path) -> None:
    """Make these files all that the target holds, or else leave it as it was."""
    remember_export(run_folder, target)  # first, so that no kill leaves one that the run misses
    with replacing_folder(target) as draft:
        for name, content in contents.items():
            write_atomically(draft / name, content)
        require_replaceable_folder(target)  # a file may have come while the model was converted


def _require_packages() -> None:
    for package in ("onnx", "onnxscript", "onnxruntime"):
        if not find_spec(package):
            raise UserError(
                f"export needs {package}, of an optional extra: pip install 'faircfl[export]'"
            )


def _owners(run: FinishedRun, client: str | None, shared: bool, personal: bool) -> list[str | None]:
    """Return whose models the file will hold, with None for the shared one."""
    if sum(map(bool, (client, shared, personal))) > 1:
        raise UserError("give only one of client, shared and personal")
    if shared or (personal and not run.site):
        run.require_shared_model()
    if (client or personal) and not run.method.personal:
        flag = "--client" if client else "--personal"
        raise UserError(f"this run has one model, which serves every client; leave out {flag}")
    if run.site or not personal:
        return [run.usual_client(client, shared)]
    if not run.config.data.get("client"):
        raise UserError(
            "this run's data has no column that names a row's client, so one file cannot choose "
            "among personal models. Give --client NAME"
        )
    if len(run.personal_clients) > MAX_CLIENTS:
        raise UserError(
            f"one file holds at most {MAX_CLIENTS} clients' personal models, and this run has "
            f"{len(run.personal_clients):,}. Give --client NAME"
        )
    return [None, *run.personal_clients]
