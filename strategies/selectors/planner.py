"""This module holds the base of the selectors that pick clients for the samples that they bring."""

from abc import abstractmethod
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from faircfl.config.fields import Positive, Whole
from faircfl.core.wording import counted
from strategies.selectors.base import Outcome, Pick, Selection, SelectionContext, Selector
from strategies.selectors.needs import Needs
from strategies.selectors.waiting import Queue


@dataclass(frozen=True, kw_only=True)
class Planner(Selector):
    """A planner picks, one at a time, the candidate whose new samples are worth most.

    After each pick it forecasts the clients' accuracies anew, so the next pick meets other needs.
    Once no candidate has new samples, they take turns.

    Its state has the samples of each label that the model has `learnt`, and the last of the
    `tasks` of each client that it has learnt.

    Attributes:
        half_error: the number of samples that is taken to halve the error on a new label.
        max_wait: the longest wait in rounds. None is twice the time that taking turns needs.
    """

    half_error: Positive = 15.0
    max_wait: Whole | None = None

    @abstractmethod
    def worth(self, needs: Needs, context: SelectionContext) -> np.ndarray:
        """Return what each offer in `needs` is worth, as a number that is not negative."""

    def select(self, context: SelectionContext, state: dict[str, Any]) -> Selection:
        candidates, tasks = context.candidates, state.get("tasks", {})
        spent = {each.name for each in candidates if tasks.get(each.name, 0) >= each.task}
        needs = Needs(context, state.get("learnt", {}), spent, self.half_error)
        queue, picks = Queue(context, self.max_wait), []
        ties = queue.waited + context.rng.random(len(candidates))
        is_left = np.ones(len(candidates), dtype=bool)
        for _ in range(min(context.count, len(candidates))):
            worth = self.worth(needs, context) * is_left[needs.offer_candidate]
            best = queue.take(needs.sum_by_candidate(worth) / (worth.sum() or 1), ties)
            reason = queue.reason(best) or _reason(needs, worth, best, queue.waited[best])
            picks.append(Pick(candidates[best].name, reason))
            needs.accept(best)
            is_left[best] = False
        return picks, state

    def observe(self, outcome: Outcome, state: dict[str, Any]) -> dict[str, Any]:
        """Count the samples of the tasks that were trained on for the first time."""
        learnt, tasks = Counter(state.get("learnt", {})), dict(state.get("tasks", {}))
        for client in outcome.trained:
            if client.task > tasks.get(client.name, 0):
                learnt.update(client.samples_by_label)
                tasks[client.name] = client.task
        return {"learnt": dict(learnt), "tasks": tasks}


def _reason(needs: Needs, worth: np.ndarray, candidate: int, waited: int) -> str:
    """Return in words what the candidate's best offer brings, and who needs it."""
    offers = np.flatnonzero((needs.offer_candidate == candidate) & (worth > 0))
    if not len(offers):
        return (
            f"no new samples are needed; it is its turn, after waiting {counted(waited, 'round')}"
        )
    best = offers[worth[offers].argmax()]
    label = needs.offer_label[best]
    holders = np.unique(needs.need_client[needs.need_label == label])
    accuracy = 1 - needs.mean_by_label(needs.need_error)[label]
    clients = counted(len(holders), "client")
    return (
        f"it adds {needs.offer_samples[best]:,.0f} to the model's {needs.learnt[label]:,.0f} "
        f"samples of {needs.labels[label]!r}, a label that {clients} can expect {accuracy:.0%} on"
    )
