"""An evaluator counts a model's correct answers, without scoring the same samples twice."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from torch import Tensor

from client_app.lazy_inputs import inputs_of
from client_app.protocol.replies import Counts, Evaluation
from client_app.protocol.requests import Agreement
from continual.calibration import Calibration, MarginCounts, count_margins
from continual.data.scenario.parts import groups_of, undealt_whole
from continual.data.types import Part, SplitName, Task
from continual.methods.base import CPU, Method, Predictor, Setup
from continual.prediction import best_classes, class_scores, score_bins
from continual.state import State

RESIDENT_BYTES = 512 * 2**20
ROWS_ENCODED_AT_ONCE = 8192  # many scoring batches, so that most classes are encoded in one call


class _Answered(NamedTuple):
    """These are the model's scores and answers for one part's samples."""

    part: Part
    split: SplitName
    label: int
    allowed: tuple[int, ...]  # the classes that it could choose from
    scores: np.ndarray
    given: np.ndarray  # the class that it chose for each sample


class Evaluator:
    """An evaluator scores one model at a time. Its caches change no count; they only save time.

    Args:
        method: turns a model's state into a predictor.
        setup: the run's constants.
        split: the samples that are scored.
        steering: whether to count on validation data too, for the selector.
        grouped: whether to split all counts by group.
        own_labels: whether a client chooses only among the labels that it has met.
    """

    def __init__(
        self,
        method: Method,
        setup: Setup,
        split: SplitName,
        *,
        steering: bool = False,
        grouped: bool = False,
        own_labels: bool = False,
    ) -> None:
        self._method, self._setup, self._split = method, setup, split
        self._steering, self._grouped, self._own_labels = steering, grouped, own_labels
        self._inputs: dict[Hashable, list[Tensor]] = {}
        self._room = RESIDENT_BYTES
        self._digest = b""
        self._scores: dict[Hashable, np.ndarray] = {}
        self._calibration: Calibration | None = None
        self._answers: dict[Hashable, tuple[np.ndarray, np.ndarray]] = {}
        self._predictor: Callable[[], Predictor]

    def use(self, model: State, own: State, calibration: Calibration | None = None) -> None:
        """Score with this shared model and this client's own state from now on.

        With a `calibration`, the answer is the likeliest label.
        """
        digest = model.digest() + own.digest()
        if digest != self._digest:
            self._digest, self._scores, self._answers = digest, {}, {}
            self._predictor = cache(lambda: self._method.predictor(self._setup, model, own))
        if calibration != self._calibration:
            self._calibration, self._answers = calibration, {}

    def evaluate(self, agreement: Agreement, tasks: dict[int, Task]) -> Evaluation:
        """Return one client's counts on the `tasks` that it has met, which are given by number."""
        met = {agreement.labels.index(part.label) for task in tasks.values() for part in task}
        scored = list(self._answered(agreement, tasks, met, lambda _: self._split))
        steering = None
        if self._steering:
            steering = self._counted(list(self._answered(agreement, tasks, met, steering_split)))
        return Evaluation(
            **dict(self._counted(scored)),
            steering=steering,
            own={each.part.logged_as: _correct_among(each, met) for each in scored},
            bins=_bins(scored) if len(agreement.labels) == 2 else None,
            gone=[number for number, task in tasks.items() if not task],
        )

    def preview(self, agreement: Agreement, tasks: dict[int, Task]) -> Counts:
        """Return the counts on only the last of the `tasks`, which is not yet trained on."""
        *earlier, new = sorted(tasks)
        met = {agreement.labels.index(part.label) for number in earlier for part in tasks[number]}
        answered = self._answered(agreement, {new: tasks[new]}, met, lambda _: self._split)
        return Counts(counts=self._counted(list(answered)).counts)

    def margins(self, agreement: Agreement, tasks: dict[int, Task]) -> MarginCounts:
        """Count margins on validation data. No task is told, as none is to a finished model."""
        parts = [part for task in tasks.values() for part in task]
        classes = sorted({agreement.labels.index(part.label) for part in parts})
        allowed = tuple(classes if self._own_labels else agreement.known)
        parts = [part for part in parts if part.count("validation")]
        if not parts or not allowed:
            return {}
        scores = [self._answer(agreement, part, "validation", 0, allowed)[0] for part in parts]
        labels = np.repeat(
            [agreement.labels.index(part.label) for part in parts], [*map(len, scores)]
        )
        return count_margins(np.concatenate(scores), labels, allowed)

    def scores(self, agreement: Agreement, part: Part, split: SplitName, task: int) -> np.ndarray:
        """Return the model's own scores for a part's samples, given the `task` that it is told."""
        key, rows = self._score_whole(agreement, part, split, task)
        return self._scores[key][rows]

    def _score_whole(
        self, agreement: Agreement, part: Part, split: SplitName, task: int
    ) -> tuple[Hashable, np.ndarray | slice]:
        """Return the key under which a part's scores are kept, and its rows among them."""
        # One model scores a whole class in one pass, however many clients it was dealt to.
        whole, rows = (part, slice(None)) if self._method.personal else undealt_whole(part, split)
        key = (whole.key(split), task)
        if key not in self._scores:
            pieces = self._encoded(agreement, whole, split)
            scores = [class_scores(self._predictor(), x, task) for x in pieces]
            self._scores[key] = np.concatenate(scores)
        return key, rows

    def _answered(
        self,
        agreement: Agreement,
        tasks: dict[int, Task],
        met: set[int],
        split_of: Callable[[Task], SplitName],
    ) -> Iterator[_Answered]:
        allowed = tuple(agreement.known)
        if self._own_labels:
            allowed = tuple(sorted(met))
        elif self._method.answers_any_class:
            allowed = tuple(range(agreement.capacity))
        for number, task in tasks.items():
            split, labels = split_of(task), [agreement.labels.index(part.label) for part in task]
            # Only the task-incremental scenario tells a model which task a sample is from.
            told = number if self._setup.kind == "task" else 0
            allowed = tuple(labels) if told else allowed
            for part, label in zip(task, labels, strict=True):
                if part.count(split):
                    scores, given = self._answer(agreement, part, split, told, allowed)
                    yield _Answered(part, split, label, allowed, scores, given)

    def _answer(
        self, agreement: Agreement, part: Part, split: SplitName, task: int, allowed: Sequence[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores of a part's samples, and the best `allowed` class for each."""
        key, rows = self._score_whole(agreement, part, split, task)
        if (key, allowed) not in self._answers:
            deciding = self._scores[key]
            if self._calibration and allowed:
                deciding = self._calibration.deciding_scores(deciding, allowed)
            self._answers[key, allowed] = deciding, best_classes(deciding, allowed)
        deciding, given = self._answers[key, allowed]
        return deciding[rows], given[rows]

    def _counted(self, answered: Sequence[_Answered]) -> Counts:
        counts, groups = {}, {}
        for part, split, label, _, _, given in answered:
            right = given == label
            counts[part.logged_as] = (int(right.sum()), len(right))
            if self._grouped:
                names = groups_of(part, split)
                correct, total = Counter(names[right].tolist()), Counter(names.tolist())
                groups[part.logged_as] = {g: (correct[g], total[g]) for g in sorted(total)}
        return Counts(counts=counts, groups=groups)

    def _encoded(self, agreement: Agreement, part: Part, split: SplitName) -> Iterator[Tensor]:
        """Yield the encoded inputs in pieces, as they can take gigabytes. Keep them if all fit."""
        key = part.key(split)
        if key in self._inputs:
            yield from self._inputs[key]
            return
        kept, room = [], self._room
        on_cpu = replace(self._setup, device=CPU)  # only a piece at a time goes to the device
        inputs = inputs_of([part], split, on_cpu, agreement.scaling, only_sliced=True)
        for start in range(0, len(inputs), ROWS_ENCODED_AT_ONCE):
            x = inputs[start : start + ROWS_ENCODED_AT_ONCE].to(self._setup.device)
            piece = self._method.encode(self._setup, x)
            room -= piece.nbytes
            if room >= 0:
                kept.append(piece)
            yield piece
        if room >= 0:
            self._inputs[key], self._room = kept, room


def steering_split(task: Task) -> SplitName:
    """Return the split that the selector sees: validation data, or else the training data.

    A client without any counts would look new to a selector for ever, and take every pick.
    """
    return "validation" if any(part.count("validation") for part in task) else "train"


def _correct_among(answered: _Answered, met: set[int]) -> int:
    """Count the correct answers if the model may choose only among the classes `met`."""
    allowed, given = [label for label in answered.allowed if label in met], answered.given
    if len(allowed) < len(answered.allowed):
        given = best_classes(answered.scores, allowed)
    return int((given == answered.label).sum())


def _bins(answered: Sequence[_Answered]) -> tuple[dict[int, int], dict[int, int]] | None:
    """Count each of two labels' samples in each bin of scores."""
    if not all(each.allowed and max(each.allowed) < 2 for each in answered):
        return None
    bins: tuple[Counter[int], ...] = (Counter(), Counter())
    for each in answered:
        bins[each.label].update(score_bins(each.scores, each.allowed).tolist())
    return bins[0], bins[1]
