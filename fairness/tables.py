"""This module holds the tables that follow from one log. Figures and doubts are built on them."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from faircfl.core.limits import MAX_GROUPS
from fairness.design import Design
from fairness.groups import Gap, gaps, group_counts, overall_gap
from fairness.labels import labels_of_classes
from fairness.log import GROUP
from fairness.summary import Summary
from fairness.thresholds import Thresholds


@dataclass(frozen=True, eq=False)
class LogTables:
    """These tables hold what one log says of its rounds, clients, classes and groups.

    Undefined values are NaN.

    Attributes:
        thresholds: the parameters that the log was scored with.
        summary: the federation's figures, as the thesis defines them.
        rounds: a row for each round after round 0: round, task, clients, accuracy (the mean of
            their pooled accuracies), worst_accuracy, worst_tenth_accuracy (the mean of the lowest
            tenth of them), daf, dff, still, uniform, informative, and each of the user's per-round
            metrics.
        history: a row for each present client in each round: round, client, task, selected,
            accuracy, accuracy_change, forgetting, wait, evaluated (the number of its classes that
            were tested), still, the six features, change_error and forgetting_error (the standard
            errors of the two outcomes), and behind_daf and behind_dff (whether it was left behind).
        clients: a row for each client, indexed by name: average_accuracy, forgetting (its latest),
            selections, rounds, longest_wait.
        classes: the latest evaluation of each class of each client: client, class, class_task,
            initial_accuracy, accuracy, forgetting, fewest_samples.
        task_ends: each client's last evaluation in each of its tasks: round, client, task, class,
            class_task, correct, total, accuracy.
        log: the rows that were scored.
        design: how the test samples were laid out; None where that is not known.
    """

    thresholds: Thresholds
    summary: Summary
    rounds: pd.DataFrame
    history: pd.DataFrame
    clients: pd.DataFrame
    classes: pd.DataFrame
    task_ends: pd.DataFrame
    log: pd.DataFrame
    design: Design | None

    @cached_property
    def final(self) -> pd.DataFrame:
        """This table has the rows of `task_ends` that are each client's last evaluation."""
        return last_round_of(self.task_ends, ["client"])

    @cached_property
    def final_log(self) -> pd.DataFrame:
        """This table has the rows of `log` that are each client's last evaluation, by group."""
        return last_round_of(self.log, ["client"])

    @cached_property
    def class_labels(self) -> dict[str, str]:
        """This gives the label of each class, such as `yes` for `yes@1998`."""
        return labels_of_classes(self.classes, self.design.labels if self.design else ())

    @cached_property
    def labels(self) -> set[str]:
        """These are the labels that were tested, and any others that the model is known to have."""
        tested = set(self.class_labels.values())
        if self.design is None or self.design.choice == "unnamed":
            return tested
        return tested.union(self.design.labels)

    @cached_property
    def group_count(self) -> int:
        """This is the number of known groups of people in the log."""
        if GROUP not in self.log:
            return 0
        return len(set(self.log[GROUP].unique()) - {""})

    @cached_property
    def groups(self) -> pd.DataFrame:
        """This table pools every client's last evaluation: label, group, correct, total."""
        return self._group_counts(self.final_log, [])

    @cached_property
    def round_groups(self) -> pd.DataFrame:
        """This table has the counts of `groups` for each round after round 0."""
        return self._group_counts(self.log[self.log["round"] > 0], ["round"])

    @cached_property
    def client_groups(self) -> pd.DataFrame:
        """This table has the counts of `groups` for each client."""
        return self._group_counts(self.final_log, ["client"])

    @cached_property
    def gap(self) -> Gap | None:
        """This is the gap between groups in the clients' last evaluations; None without groups."""
        return overall_gap(self.groups, self.labels) if self._compares_groups else None

    @cached_property
    def round_gaps(self) -> pd.DataFrame:
        """This table has the fields of `Gap`, indexed by round."""
        return self._gaps(self.round_groups, "round")

    @cached_property
    def client_gaps(self) -> pd.DataFrame:
        """This table has the fields of `Gap` at each last evaluation, indexed by client."""
        return self._gaps(self.client_groups, "client")

    @property
    def _compares_groups(self) -> bool:
        return 0 < self.group_count <= MAX_GROUPS

    def _group_counts(self, rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
        if self._compares_groups:
            labelled = rows.assign(label=rows["class"].map(self.class_labels))
            return group_counts(labelled, by, self.design)
        return pd.DataFrame(columns=[*by, "label", GROUP, "correct", "total"])

    def _gaps(self, counts: pd.DataFrame, by: str) -> pd.DataFrame:
        if self._compares_groups:
            return gaps(counts, by, self.labels)
        return pd.DataFrame(columns=[by, *Gap._fields]).set_index(by)


def last_round_of(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Keep, for each value of the columns `keys`, the rows of its last round."""
    return rows[rows["round"] == rows.groupby(keys)["round"].transform("max")]
