"""Progress and the closing table, on a terminal or in a log."""

import time

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

from fairness import Summary
from strategies.ledger import RoundRecord

LOGGED_LINES = 20


def _figure(value: float | None) -> str:
    return "–" if value is None else f"{value:.3f}"


class Display:
    """A bar on a terminal; elsewhere a line for every twentieth of the run."""

    def __init__(self, rounds: int, quiet: bool = False) -> None:
        self._console = Console(quiet=quiet, highlight=False, markup=False, soft_wrap=True)
        self._rounds, self._seconds, self._timed = rounds, 0.0, 0
        self._started = time.monotonic()
        self._bar = Progress(
            TextColumn("round"),
            MofNCompleteColumn(),
            BarColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.description}"),
            console=self._console,
        )
        self._task = self._bar.add_task("", total=rounds)

    def tell(self, news: str) -> None:
        self._console.print(news)

    def round(self, record: RoundRecord) -> None:
        for failure in record.failures:
            self.tell("round {}: {client} ({stage}): {cause}".format(record.round, **failure))
        if not record.trained:
            self.tell(f"round {record.round} was skipped: too few usable updates")
        figures = (
            f"accuracy {_figure(record.accuracy)}  "
            f"ρ DAF {_figure(record.daf)}  ρ DFF {_figure(record.dff)}"
        )
        self._seconds, self._timed = self._seconds + record.seconds["total"], self._timed + 1
        if self._console.is_terminal and not self._console.quiet:
            self._bar.update(self._task, completed=record.round, description=figures)
            self._bar.start()
        elif record.round % max(1, self._rounds // LOGGED_LINES) == 0:
            left = (self._rounds - record.round) * self._seconds / self._timed
            self.tell(f"round {record.round}/{self._rounds}  {figures}  {left:.0f} s left")

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def results(self, summary: Summary, kind: str) -> None:
        self.close()
        by_task = Table("task", "accuracy (TA)", "fair rounds (DAF)", "fair rounds (DFF)")
        fair = summary.temporal_fairness
        for task, accuracy in summary.temporal_accuracy.items():
            figures = (accuracy, fair["daf"].get(task), fair["dff"].get(task))
            by_task.add_row(str(task), *map(_figure, figures))
        overall = Table(f"{kind}-incremental", "")
        overall.add_row("average accuracy (AA)", _figure(summary.average_accuracy))
        overall.add_row("worst client", _figure(summary.worst_client_accuracy))
        overall.add_row("backward transfer", _figure(summary.backward_transfer))
        overall.add_row("longest wait (rounds)", str(summary.longest_wait))
        overall.add_row("seconds", f"{time.monotonic() - self._started:.0f}")
        self._console.print(by_task, overall)
