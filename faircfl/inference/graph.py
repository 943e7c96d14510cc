"""This module makes one ONNX graph of a run's models, with the scaling and calibration inside."""

import logging
import re
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from continual.data.encoders.edges import edge_features, encode_images
from continual.data.scaling import MAX_Z_SCORE
from continual.data.schema.inputs import table_inputs
from continual.data.schema.statement import ColumnSchema
from continual.data.types import Spec
from faircfl.core.errors import UserError
from faircfl.inference.scorer import Scorer
from fairness.wording import printable

OPSET = 20  # the first with AffineGrid, which straightens handwriting
CHECKED_ROWS, TOLERANCE = 64, 1e-3
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")


class Graph(nn.Module):
    """A graph does all that its scorers do, in torch operations that can be exported.

    Args:
        scorers: the default model, and then any personal ones. A row's `client` is a place in
            this list, and the default serves every row whose number is not.
        edge_images: the form of the images whose edge features the scorers take, if they do.
            The graph then takes those images.

    Attributes:
        scorers: as given.
        input_spec: the form of the graph's input `x`.
        labels: the labels, in the order of the output's columns.
        is_calibrated: whether the output is probabilities. Otherwise it is scores.
    """

    def __init__(self, scorers: Sequence[Scorer], edge_images: Spec | None) -> None:
        super().__init__()
        agreement = scorers[0].agreement
        self.scorers = scorers
        self.input_spec = edge_images or agreement.spec
        self.labels = scorers[0].labels
        self.is_calibrated = all(scorer.calibration for scorer in scorers)
        self._edge_images = edge_images
        self._classes = [agreement.labels.index(label) for label in self.labels]

        # A feature that is not scaled passes unchanged: minus 0, divided by 1, with no limit.
        width, scaled = agreement.spec.raw_shape[0], list(agreement.spec.scaled)
        mean, deviation, limit = np.zeros(width), np.ones(width), np.full(width, np.inf)
        mean[scaled] = agreement.scaling.mean
        deviation[scaled] = agreement.scaling.deviation
        limit[scaled] = MAX_Z_SCORE
        self._mean, self._deviation, self._limit = map(torch.from_numpy, (mean, deviation, limit))

        # A method may build its features when first asked, which tracing must not do for it.
        self(torch.from_numpy(self.example(2)))

    @property
    def takes_client(self) -> bool:
        return len(self.scorers) > 1

    @property
    def output_name(self) -> str:
        return "probabilities" if self.is_calibrated else "scores"

    def example(self, rows: int) -> np.ndarray:
        """Return made-up samples of the right form and scale."""
        spec, rng = self.input_spec, np.random.default_rng(0)
        shape = (rows, *spec.raw_shape)
        if spec.kind == "image":
            return rng.integers(0, 256, shape, dtype=np.uint8)
        if spec.kind == "tokens":
            is_word = np.arange(shape[1]) <= rng.integers(0, shape[1], (rows, 1))
            return rng.integers(1, spec.vocabulary, shape) * is_word
        measurements = self._mean.numpy() + self._deviation.numpy() * rng.normal(size=shape)
        flags = rng.random(shape) < 0.25
        is_missing = rng.random(shape) < 0.02
        is_scaled = np.isfinite(self._limit.numpy())
        x = np.where(is_scaled, measurements, flags)
        if spec.table:
            columns = spec.table.schema.by_key
            for place, room in enumerate(spec.table.rooms):
                x[:, place] = _made_up_cells(columns[room.column], rows, rng)
        return np.where(is_missing, np.nan, x).astype(np.float32)

    def forward(self, x: Tensor, client: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return each row's answer, as a place in `labels`, and its probabilities or scores."""
        default, *personal = self.scorers
        features = default.method.encode(default.setup, self._scaled(x))
        # Every row passes through every model. The axes are rows, models and classes.
        all_scores = torch.stack([scorer.predictor(features, 0) for scorer in self.scorers], 1)
        if client is None:
            scores = all_scores[:, 0, self._classes]
            return self._answers(default, scores), self._output(default, scores)
        is_personal = (client > 0) & (client <= len(personal))
        model_of_row = (client * is_personal)[:, None, None].expand(-1, 1, all_scores.shape[2])
        scores = all_scores.gather(1, model_of_row)[:, 0, self._classes]
        personal_output = self._output(personal[0], scores)  # all have the same calibration
        default_output = self._output(default, scores)
        own, usual = (self._answers(scorer, scores) for scorer in (personal[0], default))
        output = torch.where(is_personal[:, None], personal_output, default_output)
        return torch.where(is_personal, own, usual), output

    def expected_output(self, x: np.ndarray, scorer: Scorer) -> np.ndarray:
        """Return one scorer's probabilities or scores as faircfl computes them, without a graph."""
        scores = scorer.scores(x if self._edge_images is None else encode_images(x))
        probabilities = scorer.probabilities(scores, self.labels) if self.is_calibrated else None
        return scores[:, self._classes] if probabilities is None else probabilities

    def _scaled(self, x: Tensor) -> Tensor:
        """Do in torch what `scaling.prepare_inputs` does, after any edge features."""
        if self.input_spec.kind == "tokens":
            return x
        if self.input_spec.kind == "image":
            x = x.float() / 127.5 - 1
            if self._edge_images is None:
                return x
            x = edge_features(x, self._edge_images)
        scaled = ((x.double() - self._mean) / self._deviation).clamp(-self._limit, self._limit)
        inputs = torch.where(x.isnan(), 0.0, scaled.float())
        if (layout := self.input_spec.table) is None:
            return inputs
        count = len(layout.rooms)
        return torch.cat([table_inputs(layout, x[:, :count]), inputs[:, count:]], 1)

    def _answers(self, scorer: Scorer, scores: Tensor) -> Tensor:
        if scorer.calibration and scorer.calibration.offsets:
            scores = scorer.calibration.log_odds(scores, self._classes)
        return scores.argmax(1)

    def _output(self, scorer: Scorer, scores: Tensor) -> Tensor:
        if self.is_calibrated and scorer.calibration:
            return scorer.calibration.probabilities(scores, self._classes)
        return scores


def _made_up_cells(column: ColumnSchema, rows: int, rng: np.random.Generator) -> np.ndarray:
    """Return raw values like a column's, with some beyond all that its schema describes."""
    if len(column.quantiles) < 2:
        return rng.integers(0, max(len(column.categories) + 1, 2), rows)
    near = rng.choice(column.quantiles, (2, rows))
    return near[0] + (near[1] - near[0]) * rng.uniform(-0.2, 1, rows)


def onnx_bytes(graph: Graph) -> bytes:
    """Return the graph as the contents of an ONNX file, which takes any number of rows."""
    inputs = {"x": torch.from_numpy(graph.example(3))}
    if graph.takes_client:
        inputs["client"] = torch.zeros(3, dtype=torch.int64)
    rows = torch.export.Dim("rows")
    # The exporter reports on operators of packages that this model does not use.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.export.export(
                graph.eval(),
                tuple(inputs.values()),
                dynamic_shapes=[{0: rows}] * len(inputs),
                strict=False,
            )
            converted = torch.onnx.export(
                program,
                input_names=list(inputs),
                output_names=["label", graph.output_name],
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except Exception as error:
        cause = printable(_COLOUR_CODE.sub("", str(error)))[:1500]
        raise UserError(
            "This model cannot be written as ONNX. Its code must use only torch operations, and "
            f"x.shape[0] in place of len(x). torch says: {cause}"
        ) from error
    assert converted is not None
    model = converted.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # they hold tracebacks, with the paths of this machine
    return bytes(model.SerializeToString())


def check_onnx(onnx: bytes, graph: Graph) -> float:
    """Run an ONNX file on made-up rows, and return its largest difference from faircfl's output.

    Raises:
        UserError: if ONNX Runtime cannot run the file, or its output is too far off.
    """
    import onnxruntime

    x = graph.example(max(CHECKED_ROWS, len(graph.scorers)))
    clients = np.arange(len(x)) % len(graph.scorers)
    feed = {"x": x, "client": clients} if graph.takes_client else {"x": x}
    try:
        session = onnxruntime.InferenceSession(onnx, providers=["CPUExecutionProvider"])
        _, output = session.run(None, feed)
    except Exception as error:  # its errors have no base class of their own
        raise UserError(
            f"ONNX Runtime cannot run this model, so none was written: {error}"
        ) from None
    differences = np.zeros(len(x))
    for number, scorer in enumerate(graph.scorers):
        rows = clients == number
        expected = graph.expected_output(x[rows], scorer)
        differences[rows] = abs(output[rows] - expected).max(1) / max(1, abs(expected).max())
    # Shrinking an image rounds its pixels, and the two may round a rare one differently.
    is_close = np.quantile(differences, 0.9) <= TOLERANCE  # false for NaN too
    if not is_close:
        raise UserError(
            f"The ONNX model is {differences.max():.2g} off the run's, so none was written."
        )
    return float(differences.max())
