"""A run's models as one ONNX graph, with the scaling and the calibration inside it."""

import logging
import re
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from continual.data.encoders.edges import edge_features
from continual.data.scaling import MAX_Z_SCORE
from continual.data.types import Spec
from faircfl.core.errors import UserError
from faircfl.inference.finished import Scorer
from fairness.wording import printable

OPSET = 20  # the first with AffineGrid, which straightens handwriting


class Graph(nn.Module):
    """The first scorer serves every row whose `client` is not the number of another.

    `images` is the form of the images whose edge features the scorers take, if they do.
    """

    def __init__(self, scorers: Sequence[Scorer], images: Spec | None) -> None:
        super().__init__()
        self._scorers, self._images, first = scorers, images, scorers[0]
        self._spec, scaling = first.agreement.spec, first.agreement.scaling
        self.labels = first.labels
        self._classes = [first.agreement.labels.index(label) for label in self.labels]
        self.is_calibrated = all(scorer.calibration for scorer in scorers)
        # For each feature: what is taken from it, what it is divided by, and how far it may go.
        table = np.repeat([[0.0], [1.0], [np.inf]], self._spec.shape[0], axis=1)
        table[:2, list(self._spec.scaled)] = scaling.mean, scaling.deviation
        table[2, list(self._spec.scaled)] = MAX_Z_SCORE
        self._mean, self._deviation, self._limit = map(torch.from_numpy, table)
        # A method may build its features when first asked, which tracing must not do for it.
        self(torch.from_numpy(self.example(2)))

    @property
    def input_spec(self) -> Spec:
        return self._images or self._spec

    def example(self, rows: int) -> np.ndarray:
        """Made-up samples of the right form and scale."""
        spec, rng = self.input_spec, np.random.default_rng(0)
        shape = (rows, *spec.shape)
        if spec.kind == "image":
            return rng.integers(0, 256, shape, dtype=np.uint8)
        if spec.kind == "tokens":
            is_word = np.arange(shape[1]) <= rng.integers(0, shape[1], (rows, 1))
            return rng.integers(1, spec.vocabulary, shape) * is_word
        measured = self._mean.numpy() + self._deviation.numpy() * rng.normal(size=shape)
        x = np.where(np.isfinite(self._limit.numpy()), measured, rng.random(shape) < 0.25)
        return np.where(rng.random(shape) < 0.02, np.nan, x).astype(np.float32)

    def forward(self, x: Tensor, client: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each row's answer, as a place in the labels, and its probabilities or else scores."""
        first, *personal = self._scorers
        features = first.method.encode(first.setup, self._prepared(x))
        scores = torch.stack([each.predictor(features, 0) for each in self._scorers], 1)
        if client is None:
            scores = scores[:, 0, self._classes]
            return scores.argmax(1), self._chances(first, scores)
        is_own = (client > 0) & (client <= len(personal))
        whose = (client * is_own)[:, None, None].expand(-1, 1, scores.shape[2])
        scores = scores.gather(1, whose)[:, 0, self._classes]
        # All personal models have the same calibration.
        own, shared = (self._chances(each, scores) for each in (personal[0], first))
        return scores.argmax(1), torch.where(is_own[:, None], own, shared)

    def _prepared(self, x: Tensor) -> Tensor:
        """As `continual.data.scaling.prepare`."""
        if self.input_spec.kind == "tokens":
            return x
        if self.input_spec.kind == "image":
            x = x.float() / 127.5 - 1
            if self._images is None:
                return x
            x = edge_features(x, self._images)
        scaled = ((x.double() - self._mean) / self._deviation).clamp(-self._limit, self._limit)
        return torch.where(x.isnan(), 0.0, scaled.float())

    def _chances(self, scorer: Scorer, scores: Tensor) -> Tensor:
        if self.is_calibrated and scorer.calibration:
            return scorer.calibration.probabilities(scores, self._classes)
        return scores


def onnx_bytes(graph: Graph, has_clients: bool) -> bytes:
    inputs = {"x": torch.from_numpy(graph.example(3))}
    if has_clients:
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
                output_names=["label", "probabilities" if graph.is_calibrated else "scores"],
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except Exception as error:
        said = printable(re.sub(r"\x1b\[[0-9;]*m", "", str(error)))[:1500]
        raise UserError(
            "This model cannot be written as ONNX. Its code must use only torch operations, and "
            f"x.shape[0] in place of len(x). torch says: {said}"
        ) from error
    assert converted is not None
    model = converted.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # tracebacks, with the paths of this machine
    return bytes(model.SerializeToString())
