"""This module turns the clients' evaluations into the rows of the run's two logs."""

from client_app.protocol.replies import Counts, Evaluation
from faircfl.config.schema import Config
from fairness import GroupRow, Row, Tracker
from fairness.log import AnyRow
from strategies import screening
from strategies.round import Round


class EvaluationLogs:
    """A run has one log that is scored, and one that its selector sees.

    Args:
        config: the run's configuration.
        history: the tracker of the log that is scored.
        steering: the tracker of the selector's log, or None if it sees `history`.
    """

    def __init__(self, config: Config, history: Tracker, steering: Tracker | None) -> None:
        self._config, self.history = config, history
        self.steering = history if steering is None else steering

    def earlier_tasks(self, round_: Round, client: str) -> list[int]:
        """Return the tasks before its current one in which the client was evaluated."""
        standings = filter(None, (log.standing(client) for log in (self.history, self.steering)))
        current = round_.present[client].task
        return sorted({task for standing in standings for task in standing.tasks if task < current})

    def add_rows(
        self,
        round_: Round,
        client: str,
        answer: Evaluation,
        capacity: int,
        may_be_empty: bool,
    ) -> None:
        """Check a client's evaluation, and add its rows to the round's record.

        Args:
            round_: the round.
            client: the client's name.
            answer: its evaluation.
            capacity: the model's number of classes, which bounds those of one task.
            may_be_empty: whether the client may have held back all its scored samples.

        Raises:
            BadUpdate: if the counts are impossible.
        """
        most_classes = (len(self.earlier_tasks(round_, client)) + 1) * capacity
        # The steering rows come first: not even a lack of test samples may sway the picks.
        # Under privacy they are noisy, and `NoisyScoring` adds them.
        if self._config.steers_apart and not self._config.epsilon:
            steering = answer.steering or Counts(counts={})
            rows = _carried_rows(round_, client, answer, steering, self.steering)
            if steering.counts or not answer.gone:
                rows += self._rows(round_, client, steering, self.steering, most_classes)
            round_.record.steering_rows += rows
        rows = _carried_rows(round_, client, answer, answer, self.history)
        if answer.counts or not (may_be_empty or answer.gone):
            rows += self._rows(round_, client, answer, self.history, most_classes)
        screening.check_details(answer)
        round_.record.rows += rows

    def _rows(
        self, round_: Round, client: str, answer: Counts, log: Tracker, most_classes: int
    ) -> list[AnyRow]:
        record, standing = round_.record, log.standing(client)
        screening.check_counts(answer, standing.class_accuracy if standing else (), most_classes)
        turn = (record.round, client, round_.present[client].task, client in record.trained)
        if not self._config.has_groups:
            return [Row(*turn, name, *tally) for name, tally in answer.counts.items() if tally[1]]
        screening.check_groups(answer)
        return [
            GroupRow(*turn, name, *tally, group)
            for name in answer.counts
            for group, tally in answer.groups.get(name, {}).items()
            if tally[1]
        ]


def _carried_rows(
    round_: Round, client: str, answer: Evaluation, fresh: Counts, log: Tracker
) -> list[AnyRow]:
    """Return this round's rows for the client's deleted periods, which keep their last counts."""
    record, task = round_.record, round_.present[client].task
    return [
        row._replace(round=record.round, task=task, selected=client in record.trained)
        for row in log.latest_rows(client, answer.gone)
        if row.label not in fresh.counts
    ]
