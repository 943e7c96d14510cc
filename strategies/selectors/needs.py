"""This module describes which labels the clients need, and which the candidates can offer."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping

import numpy as np

from fairness import Standing
from fairness.labels import longest_label
from strategies.selectors.base import Candidate, SelectionContext


class Needs:
    """This class forecasts each client's accuracy, as picks add samples to the model.

    A *need* is one class of one client. An *offer* is the samples of one label that a candidate
    has and the model has not learnt. The forecast assumes that a label's error falls in proportion
    to 1 / (n + `half_error`), where n is the number of its samples that the model has learnt.

    Args:
        context: the selector's context.
        learnt: the samples of each label that the model has learnt.
        spent: the candidates whose current task it has learnt, and which so have nothing to offer.
        half_error: the number of samples that halves the error on a new label.

    Attributes:
        labels: all labels. The arrays name a label by its place here.
        learnt: the samples of each label that the model has, with those of the picks so far.
        client_count: the number of clients that have needs. The candidates are the first of them.
        need_client: the client of each need.
        need_label: its label.
        need_share: its share in that client's average accuracy.
        need_error: the forecast of its error.
        offer_candidate: the candidate of each offer.
        offer_label: its label.
        offer_samples: its number of samples.
    """

    def __init__(
        self,
        context: SelectionContext,
        learnt: Mapping[str, float],
        spent: Container[str],
        half_error: float,
    ) -> None:
        self._half_error, self._candidate_count = half_error, len(context.candidates)
        known = set(learnt).union(*(candidate.labels for candidate in context.candidates))
        needs = list(_needs(context, known))
        self.labels = sorted(known.union(label for _, label, _, _ in needs))
        place = {label: number for number, label in enumerate(self.labels)}
        self.learnt = np.array([learnt.get(label, 0) for label in self.labels], dtype=float)

        self.need_client = np.array([client for client, _, _, _ in needs], dtype=int)
        self.need_label = np.array([place[label] for _, label, _, _ in needs], dtype=int)
        self.need_share = np.array([share for _, _, share, _ in needs], dtype=float)
        self.need_error = self._filled(np.array([error for *_, error in needs], dtype=float))
        self.client_count = max(self._candidate_count, self.need_client.max(initial=-1) + 1)

        offers = [
            (number, place[label], samples)
            for number, candidate in enumerate(context.candidates)
            if candidate.name not in spent
            for label, samples in candidate.samples_by_label.items()
        ]
        self.offer_candidate = np.array([number for number, _, _ in offers], dtype=int)
        self.offer_label = np.array([label for _, label, _ in offers], dtype=int)
        self.offer_samples = np.array([samples for _, _, samples in offers], dtype=float)

    def accuracies(self) -> np.ndarray:
        """Return the forecast of each client's average accuracy."""
        errors = self.need_share * self.need_error
        return 1 - np.bincount(self.need_client, errors, self.client_count)

    def cuts(self) -> np.ndarray:
        """Return for each offer the share of its label's error that it would remove."""
        before = self.learnt[self.offer_label] + self._half_error
        cuts: np.ndarray = self.offer_samples / (before + self.offer_samples)
        return cuts

    def sum_by_label(self, of_needs: np.ndarray | None = None) -> np.ndarray:
        """Return for each label the sum of a value of its needs, or else their number."""
        return np.bincount(self.need_label, of_needs, len(self.labels))

    def mean_by_label(self, of_needs: np.ndarray) -> np.ndarray:
        """Return for each label the mean of a value of its needs, which is 0 if it has none."""
        means: np.ndarray = self.sum_by_label(of_needs) / np.maximum(self.sum_by_label(), 1)
        return means

    def sum_by_candidate(self, of_offers: np.ndarray) -> np.ndarray:
        """Return for each candidate the sum of a value of its offers."""
        return np.bincount(self.offer_candidate, of_offers, self._candidate_count)

    def accept(self, candidate: int) -> None:
        """Add a candidate's offers to the model, and lower the errors by what they should bring."""
        own = self.offer_candidate == candidate
        remaining = np.ones(len(self.labels))
        remaining[self.offer_label[own]] -= self.cuts()[own]
        self.need_error = self.need_error * remaining[self.need_label]
        self.learnt[self.offer_label[own]] += self.offer_samples[own]

    def _filled(self, errors: np.ndarray) -> np.ndarray:
        """Return the errors, with each unknown one set to the mean of its label's, or else to 1."""
        is_known = ~np.isnan(errors)
        sums, counts = self.sum_by_label(np.nan_to_num(errors)), self.sum_by_label(is_known)
        means = np.where(counts > 0, sums / np.maximum(counts, 1), 1.0)
        return np.where(is_known, errors, means[self.need_label])


def _needs(
    context: SelectionContext, labels: Container[str]
) -> Iterator[tuple[int, str, float, float]]:
    """Yield the client, label, share and error of each need. An unknown error is NaN.

    Clients that were evaluated last time and cannot be picked have needs too.
    """
    candidates = {candidate.name: candidate for candidate in context.candidates}
    evaluated = context.history.last.clients if context.history.last else ()
    for client, name in enumerate(dict.fromkeys([*candidates, *evaluated])):
        classes = _classes(candidates.get(name), context.history.standing(name))
        task_sizes: Counter[int] = Counter()
        for _, task, samples, _ in classes:
            task_sizes[task] += samples
        for logged_as, task, samples, error in classes:
            # As in the average accuracy, every task counts alike.
            share = samples / task_sizes[task] / len(task_sizes)
            yield client, longest_label(logged_as, labels) or logged_as, share, error


def _classes(
    candidate: Candidate | None, standing: Standing | None
) -> list[tuple[str, int, int, float]]:
    """Return the name, task, samples and error of each class that a client has met."""
    classes = []
    if standing:
        for name, accuracy in standing.class_accuracy.items():
            samples = max(standing.class_total[name], 1)  # noise can make a total negative
            classes.append((name, standing.class_task[name], samples, 1 - min(max(accuracy, 0), 1)))
    if candidate and (standing is None or standing.task < candidate.task):
        for label, count in candidate.samples_by_label.items():
            classes.append((label, candidate.task, max(round(count), 1), np.nan))
    return classes
