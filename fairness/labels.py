"""This module finds the label of each class in a log, such as `yes` for `yes@1998`."""

from collections.abc import Collection, Container

import pandas as pd


def labels_of_classes(classes: pd.DataFrame, known: Collection[str] = ()) -> dict[str, str]:
    """Return the label of each class. A label may itself contain an @.

    Args:
        classes: a row for each class of each client, with columns client, class and class_task.
        known: the model's labels, if they are known. A class that fits none of them gets the label
            that the log suggests.
    """
    known, likely = set(known), _likely_labels(classes)
    return {
        name: longest_label(name, known) or longest_label(name, likely) or name
        for name in classes["class"].unique()
    }


def _likely_labels(classes: pd.DataFrame) -> set[str]:
    """Return the labels that the names of a log's classes suggest.

    A class whose name is another's plus `@...` is a return of that one. Any other class has the
    text before its first @ as its label. But a task has only one class of a label, so if a client
    meets `help@north` and `help@south` in the same task, each is a label.
    """
    names = set(classes["class"].unique())
    originals = [name for name in names if not longest_label(name.rpartition("@")[0], names)]
    stems = {name: name.partition("@")[0] or name for name in originals}
    rows = classes.assign(stem=classes["class"].map(stems)).dropna(subset="stem")
    repeated = set(rows.loc[rows.duplicated(["client", "class_task", "stem"]), "stem"])
    return {name if stem in repeated else stem for name, stem in stems.items()}


def longest_label(name: str, labels: Container[str]) -> str:
    """Return the longest of `labels` that is `name`, or precedes an @ in it; "" if none does."""
    while name and name not in labels:
        name = name.rpartition("@")[0]
    return name
