"""This module finds the label of each class in a log, such as `yes` for `yes@1998`."""

from collections.abc import Collection, Container, Iterable

import pandas as pd


def labels_of_classes(classes: pd.DataFrame, known: Collection[str] = ()) -> dict[str, str]:
    """Return the label of each class. A label may itself contain an @.

    Args:
        classes: a row for each class of each client, with columns client, class and class_task.
        known: the model's labels, if they are known. A class that fits none of them gets the label
            that the log suggests.
    """
    met, known = ClassesMet(), set(known)
    met.add(zip(*(classes[key].tolist() for key in ("client", "class_task", "class")), strict=True))
    return {name: _longest_label(name, known) or likely for name, likely in met.labels.items()}


class ClassesMet:
    """This collects the classes of a log as they come, and says which labels they suggest.

    A class whose name is another's plus `@...` is a return of that one. Any other class has the
    text before its first @ as its label. But a task has only one class of a label, so if a client
    meets `help@north` and `help@south` in the same task, each is a label.

    Attributes:
        labels: the label of each class so far, in the order in which the classes came.
    """

    def __init__(self) -> None:
        self.labels: dict[str, str] = {}
        self._by_task_and_stem: dict[tuple[str, int, str], list[str]] = {}
        self._rivals: set[frozenset[str]] = set()  # names of one stem in one task of one client

    def add(self, classes: Iterable[tuple[str, int, str]]) -> None:
        """Take note of some classes, each given as its client, its task and its name."""
        before, grown = (len(self.labels), len(self._rivals)), set()
        for client, task, name in classes:
            self.labels.setdefault(name, name)
            if "@" in name:
                key = (client, task, _stem(name))
                self._by_task_and_stem.setdefault(key, []).append(name)
                grown.add(key)
        groups = (self._by_task_and_stem[key] for key in grown)
        self._rivals.update(frozenset(names) for names in groups if len(names) > 1)
        if self._by_task_and_stem and before != (len(self.labels), len(self._rivals)):
            likely = self._likely_labels()
            self.labels = {name: _longest_label(name, likely) or name for name in self.labels}

    def _likely_labels(self) -> set[str]:
        names = self.labels
        originals = {name for name in names if not _longest_label(name.rpartition("@")[0], names)}
        rivals = (originals & each for each in self._rivals)
        repeated = {_stem(min(each)) for each in rivals if len(each) > 1}
        return {name if _stem(name) in repeated else _stem(name) for name in originals}


def _stem(name: str) -> str:
    return name.partition("@")[0] or name


def _longest_label(name: str, labels: Container[str]) -> str:
    """Return the longest of `labels` that is `name`, or precedes an @ in it; "" if none does."""
    while name and name not in labels:
        name = name.rpartition("@")[0]
    return name
