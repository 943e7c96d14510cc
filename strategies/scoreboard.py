"""From the clients' evaluations to the rows of the two logs."""

from client_app import messages
from faircfl.config.schema import Config
from fairness import GroupRow, Row, Tracker
from strategies import screening
from strategies.round import Round


class Scoreboard:
    """`history` holds the log that is scored, and `steering` the one that the selector sees.

    They are one and the same unless `config.steers_apart`.
    """

    def __init__(self, config: Config, history: Tracker, steering: Tracker | None) -> None:
        self._config, self.history, self.steering = config, history, history
        if config.steers_apart:
            self.steering = steering or Tracker(history.thresholds, history.metrics.values())

    def earlier_tasks(self, round_: Round, client: str) -> list[int]:
        """Those in which the client was evaluated."""
        standings = filter(None, (log.standing(client) for log in (self.history, self.steering)))
        current = round_.present[client].task
        return sorted({task for standing in standings for task in standing.tasks if task < current})

    def take(
        self,
        round_: Round,
        client: str,
        answer: messages.Evaluation,
        capacity: int,
        may_be_empty: bool = False,
    ) -> None:
        """The steering counts come first: not even a lack of test samples may sway the picks."""
        most = (len(self.earlier_tasks(round_, client)) + 1) * capacity
        if self._config.steers_apart:
            steering = answer.steering or messages.Counts(counts={})
            round_.record.steering_rows += self._rows(round_, client, steering, self.steering, most)
        rows = []
        if answer.counts or not may_be_empty:
            rows = self._rows(round_, client, answer, self.history, most)
        screening.check_details(answer)
        screening.check_margins(answer, capacity)
        round_.record.rows += rows

    def _rows(
        self, round_: Round, client: str, answer: messages.Counts, log: Tracker, most_classes: int
    ) -> list[Row | GroupRow]:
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
