"""A scorer takes one model from raw samples to scores, answers and probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from client_app.protocol.requests import Agreement
from continual.calibration import Calibration
from continual.data.names import natural_key
from continual.data.scaling import prepare_inputs
from continual.methods.base import Method, Predictor, Setup
from continual.prediction import BATCH, best_classes, class_scores
from faircfl.core.errors import UserError


@dataclass(frozen=True)
class Scorer:
    """A scorer is one model, the shared one or a client's, with all that is needed to apply it.

    Where a method takes `among`, the model chooses only between those labels. Without it, the
    model chooses between all that it was trained on.

    Attributes:
        agreement: the form of the samples, their scaling and the labels.
        setup: the device and the precision to compute with.
        method: encodes scaled samples as the predictor's features.
        predictor: gives the features a score for each class.
        calibration: turns scores into probabilities, if the run fitted one.
    """

    agreement: Agreement
    setup: Setup
    method: Method
    predictor: Predictor
    calibration: Calibration | None

    @property
    def labels(self) -> list[str]:
        """Return the labels that this model was trained on, in natural order."""
        return trained_labels(self.agreement)

    def scores(self, raw: np.ndarray, task: int = 0) -> np.ndarray:
        """Return each of the model's outputs for raw samples in the form of `agreement.spec`."""
        if len(raw) == 0:
            return np.zeros((0, self.agreement.capacity), np.float32)
        # Features can be far larger than the samples, so only a batch of them exists at a time.
        batches = (raw[start : start + BATCH] for start in range(0, len(raw), BATCH))
        return np.concatenate([self._batch_scores(batch, task) for batch in batches])

    def answers(self, scores: np.ndarray, among: Sequence[str] | None = None) -> list[str]:
        """Return the likeliest label of each row, or without a calibration the best-scoring."""
        allowed = self._allowed_classes(among)
        if self.calibration:
            scores = self.calibration.deciding_scores(scores, allowed)
        chosen = best_classes(scores, allowed)
        return [self.agreement.labels[number] for number in chosen]

    def probabilities(
        self, scores: np.ndarray, labels: Sequence[str], among: Sequence[str] | None = None
    ) -> np.ndarray | None:
        """Return a column of probabilities for each of `labels`, or None without a calibration.

        The column of a label that this model may not give holds zeros.
        """
        if self.calibration is None:
            return None
        allowed = self._allowed_classes(among)
        allowed_scores = torch.from_numpy(scores[:, allowed]).double()
        columns = [labels.index(self.agreement.labels[number]) for number in allowed]
        probabilities = np.zeros((len(scores), len(labels)))
        probabilities[:, columns] = self.calibration.probabilities(allowed_scores, allowed).numpy()
        return probabilities

    def _allowed_classes(self, among: Sequence[str] | None) -> list[int]:
        if not among:
            return self.agreement.known
        labels = self.agreement.labels
        if unknown := set(among).difference(labels):
            raise UserError(f"the federation never met the class {min(unknown)!r}")
        return sorted({labels.index(label) for label in among})

    def _batch_scores(self, raw: np.ndarray, task: int) -> np.ndarray:
        scaled = torch.from_numpy(prepare_inputs(self.agreement.spec, raw, self.agreement.scaling))
        features = self.method.encode(self.setup, scaled.to(self.setup.device))
        return class_scores(self.predictor, features, task)


def trained_labels(agreement: Agreement) -> list[str]:
    """Return the labels that have been trained on, in natural order."""
    return sorted((agreement.labels[number] for number in agreement.known), key=natural_key)
